import os
import sys

import pytest

from hairpin.cache import Cache

CACHE = Cache("things", "0" * 16)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_an_entry_is_found_only_under_its_key_and_version():
    CACHE.write("a", b"one")
    CACHE.write("empty", b"")
    assert [CACHE.read(key) for key in ("a", "empty", "b")] == [b"one", b"", None]
    assert Cache("things", "1" * 16).read("a") is None


def test_any_changed_or_lost_byte_makes_an_entry_missing(folder):
    CACHE.write("a", b"content")
    (path,) = entries(folder)
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (flipped, whole[:place]):
            path.write_bytes(damaged)
            assert CACHE.read("a") is None


def test_an_entry_under_another_name_is_missing(folder):
    CACHE.write("a", b"one")
    CACHE.write("b", b"two")
    first, second = entries(folder)
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert [CACHE.read("a"), CACHE.read("b")] == [None, None]


@pytest.mark.skipif(sys.platform == "win32", reason="modes say nothing on Windows")
def test_an_entry_that_others_can_write_is_not_read(folder, caplog):
    CACHE.write("a", b"one")
    entries(folder)[0].chmod(0o666)
    assert CACHE.read("a") is None
    assert "other users" in caplog.text


def test_a_folder_that_cannot_be_written_gets_one_warning_and_loses_nothing(folder, caplog):
    folder.write_text("a file is in the way")
    CACHE.write("a", b"one")
    CACHE.write("b", b"two")
    assert [CACHE.read("a"), CACHE.read("b")] == [b"one", b"two"]
    assert len(caplog.records) == 1
    assert "HAIRPIN_CACHE" in caplog.text


def test_a_new_version_deletes_only_versions_that_are_long_unused(folder):
    old, recent, foreign = (folder / "things" / name for name in ("a" * 16, "b" * 16, "mine"))
    for each in (old, recent, foreign):
        each.mkdir(parents=True)
    for each in (old, foreign):
        os.utime(each, (0, 0))
    CACHE.write("a", b"one")
    assert [each.exists() for each in (old, recent, foreign)] == [False, True, True]


def test_a_missing_entry_is_made_by_one_at_a_time_but_nobody_waits_for_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path))
    entries, waits = Cache("kernels", "0"), []
    with (
        entries.lock("key", pytest.fail),
        entries.lock("other", pytest.fail),
        entries.lock("key", lambda: entries.write("key", b"made")),
    ):
        assert entries.read("key") == b"made"
    monkeypatch.setattr("hairpin.cache._MOST_WAIT_SECONDS", 0.15)
    with entries.lock("stuck", pytest.fail), entries.lock("stuck", lambda: waits.append(1)):
        assert len(waits) <= 1
