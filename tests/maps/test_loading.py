import dataclasses
import gzip
import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from hairpin.cache import Cache
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps import cache
from hairpin.maps.cache import decode_scene, encode_scene
from hairpin.maps.loading import index_scenes, load_scenes
from hairpin.maps.readers import formats
from hairpin.maps.scene import Cone, Crosswalk, Lane, LaneKind, Scene, Signal

from .mutants import MAPS


def write_square(path, side=300):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"0,0\n{side},0\n{side},{side}\n0,{side}\n")
    return path


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HAIRPIN_CACHE", str(folder))
    return folder


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files parsed so far."""
    names, read_file = [], cache.read_file

    def recording(file):
        names.append(file.path.name)
        return read_file(file)

    monkeypatch.setattr(cache, "read_file", recording)
    return names


def test_a_folder_is_read_recursively_in_order_without_hidden_files(tmp_path, caplog):
    for name in ("c.csv", "b/inner.csv", "a.png", ".hidden.csv", ".git/d.csv"):
        write_square(tmp_path / name)
    (tmp_path / "e.csv.gz").write_bytes(gzip.compress((tmp_path / "c.csv").read_bytes()))
    assert [scene.name for scene in load_scenes(str(tmp_path))] == ["a", "inner", "c", "e"]
    assert not caplog.records


def test_xml_is_read_as_opendrive(tmp_path):
    (tmp_path / "street.txt").write_text(
        """<OpenDRIVE><header/><road id="1" length="80" junction="-1">
        <planView><geometry s="0" x="0" y="0" hdg="0" length="80"><line/></geometry></planView>
        <lanes><laneSection s="0"><right><lane id="-1" type="driving">
        <width sOffset="0" a="4" b="0" c="0" d="0"/></lane></right></laneSection></lanes>
        </road></OpenDRIVE>"""
    )
    [scene] = load_scenes(tmp_path / "street.txt")
    assert (scene.name, scene.format, scene.length) == ("street", "opendrive", pytest.approx(80))


@pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")
def test_a_link_back_to_a_folder_is_not_followed_twice(tmp_path):
    write_square(tmp_path / "a.csv")
    (tmp_path / "again").symlink_to(tmp_path)
    assert len(load_scenes(tmp_path)) == 1


def test_unusable_files_in_a_folder_are_skipped_with_one_warning(tmp_path, caplog):
    write_square(tmp_path / "good.csv")
    for name in ("one.csv", "two.csv"):
        (tmp_path / name).touch()
    (tmp_path / "photo.csv").write_bytes(b"\x89PNG\r\n")
    assert [scene.name for scene in load_scenes(tmp_path)] == ["good"]
    [warning] = caplog.messages
    assert "Skipped 3" in warning
    assert "one.csv: the file is empty (and 1 more like it)" in warning
    assert "photo.csv: not a map but a PNG image" in warning


def test_a_folder_without_a_usable_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no files"):
        load_scenes(tmp_path)
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(InputError, match=r"(?s)no usable map.*notes\.json: .*neither"):
        load_scenes(tmp_path)


def test_a_named_file_is_never_skipped(tmp_path):
    with pytest.raises(InputError, match=r"missing\.csv: "):
        load_scenes([write_square(tmp_path / "good.csv"), tmp_path / "missing.csv"])


def test_paths_may_have_spaces_accents_and_a_tilde(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "mémoire cache"))
    write_square(tmp_path / "Mes pistes [été]" / "São Paulo 東京.csv")
    assert [scene.name for scene in load_scenes("~/Mes pistes [été]")] == ["São Paulo 東京"]
    with pytest.raises(InputError, match="is not a path"):
        load_scenes("a\0b")


SAVED_AS = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows code page": lambda text: text.encode("cp1252"),
    "blank first line": lambda text: f"\n{text}".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("format", ["OpenDRIVE", "GeoJSON", "Waymo JSON"])
def test_xml_and_json_read_the_same_however_they_were_saved(tmp_path, format, saved):
    plain = MAPS[format][0].decode()
    edited = plain.replace("{", '{\n"name": "Straße",', 1)
    if format == "OpenDRIVE":
        edited = f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- Straße -->\n{plain}'
    (tmp_path / "plain").write_bytes(plain.encode())
    (tmp_path / "saved").write_bytes(saved(edited))
    first, second = load_scenes([tmp_path / "plain", tmp_path / "saved"])
    assert_identical(first, second.replace(name="plain"))


@pytest.mark.parametrize("paths", ["", []])
def test_no_path_does_not_mean_the_current_folder(paths):
    with pytest.raises(InputError, match="No map"):
        load_scenes(paths)


PACKED = gzip.compress(b"0,0\n300,0\n300,300\n0,300\n")
UNUSABLE = {
    "gzip file is truncated": PACKED[:-12],
    "gzip file is corrupt": PACKED[:-8] + bytes(8),
    "binary data in no known format": bytes(range(256)),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    r"holds <a{200,}\.\.\.$": b"<" + b"a" * 9000 + b"/>",
    "OpenDRIVE": b"<html><body>Not found</body></html>",
    "the file is over the limit of 1 MB": b" " * 1_000_001,
    "decompressed file is over the limit of 1 MB": gzip.compress(b" " * 1_000_001),
    "nested too deeply": b'{"type": "Feature", "geometry":' * 1010 + b"0" + b"}" * 1010,
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, cause):
    (tmp_path / "map").write_bytes(UNUSABLE[cause])
    with pytest.raises(InputError, match=f"map: .*{cause}"):
        load_scenes(tmp_path / "map", ReaderSettings(max_megabytes=1))


def test_content_is_parsed_once_whatever_its_name(tmp_path, parsed):
    write_square(tmp_path / "a.csv")
    write_square(tmp_path / "copy.csv")
    (tmp_path / "empty.csv").touch()
    refs = index_scenes(tmp_path)
    scenes = load_scenes(tmp_path)
    assert parsed == ["a.csv", "empty.csv"]
    assert [scene.name for scene in scenes] == [ref.name for ref in refs] == ["a", "copy"]
    facts = (scenes[0].fingerprint, True, scenes[0].notices)
    assert (refs[0].fingerprint, refs[0].is_track, refs[0].notices) == facts


def test_other_content_settings_or_readers_are_parsed_afresh(tmp_path, parsed, monkeypatch):
    path = write_square(tmp_path / "a.csv", 300)
    os.utime(path, (1e9, 1e9))  # old enough for its hash to be remembered
    assert load_scenes(path)[0].length == 1200
    assert load_scenes(write_square(path, 400))[0].length == 1600
    assert load_scenes(path, ReaderSettings(scale=2))[0].length == 3200
    monkeypatch.setattr(cache, "CACHE", Cache("scenes", "next"))
    load_scenes(path)
    assert len(parsed) == 4


def test_damaged_entries_are_rebuilt(tmp_path, cache_folder, parsed):
    path = write_square(tmp_path / "a.csv")
    os.utime(path, (1e9, 1e9))
    intact = encode_scene(load_scenes(path)[0])
    for entry in [entry for entry in cache_folder.rglob("*") if entry.is_file()]:
        entry.write_bytes(entry.read_bytes()[:20])
    for _ in range(2):
        assert encode_scene(load_scenes(path)[0]) == intact
    assert len(parsed) == 2


def test_a_new_reader_needs_only_its_module_and_a_line_in_the_list(tmp_path, monkeypatch, street):
    reader = SimpleNamespace(
        recognises=lambda file: file.text.startswith("a street") and file.path.suffix == ".new",
        read=lambda file: [street.road().replace(name="")],
    )
    monkeypatch.setitem(sys.modules, "hairpin.maps.readers.new", reader)
    monkeypatch.setattr(formats, "READERS", ("new", *formats.READERS))
    (tmp_path / "main.new").write_text("a street")
    write_square(tmp_path / "track.csv")
    assert [(x.name, x.is_track) for x in load_scenes(tmp_path)] == [
        ("main", False),
        ("track", True),
    ]


def test_a_reference_never_loads_another_scene(tmp_path, cache_folder):
    [ref] = index_scenes(write_square(tmp_path / "a.csv", 300))
    write_square(tmp_path / "a.csv", 400)
    assert ref.load().length == 1200
    shutil.rmtree(cache_folder)
    with pytest.raises(InputError, match="has changed"):
        ref.load()


def assert_identical(a, b):
    assert type(a) is type(b)
    if dataclasses.is_dataclass(a):
        for field in dataclasses.fields(a):
            assert_identical(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple):
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(a, b, strict=True)


def test_storage_keeps_values_types_and_the_order_of_transposed_arrays():
    centre = np.arange(6.0).reshape(2, 3).T
    lane = Lane(centre, *np.eye(3), kind=LaneKind.BIKE, speed_limit=13.4, successors=(0,))
    scene = Scene(
        "Ünïcode",
        "test",
        (lane,),
        signals=(Signal(0, 1.5, np.array([1, 2, 3], np.int8)), Signal(0, 2.5, phase=1)),
        crosswalks=(Crosswalk(centre),),
        cones=(Cone(1.0, 2.0),),
        notices=("Assumed.",),
    )
    assert_identical(decode_scene(encode_scene(scene)), scene)


def test_built_in_scenes_are_named_among_files(tmp_path):
    scenes = load_scenes(["donkey:waveshare", write_square(tmp_path / "a.csv", 300)])
    assert [scene.name for scene in scenes] == ["waveshare", "a"]
