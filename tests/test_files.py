from pathlib import Path

import pytest

from hairpin import files


def test_a_write_outlasts_a_reader_on_windows_or_leaves_the_old_content(tmp_path, monkeypatch):
    def replace_unless_read(source, target):
        if readers:
            raise PermissionError(readers.pop())
        return replace(source, target)

    path, replace, readers = tmp_path / "best", Path.replace, ["one"] * 2
    monkeypatch.setattr(Path, "replace", replace_unless_read)
    monkeypatch.setattr(files, "_RETRIES", 2)
    monkeypatch.setattr(files, "_RETRY_SECONDS", 0)
    files.write_atomically(path, "old")
    readers += ["another"] * 3
    with pytest.raises(PermissionError):
        files.write_atomically(path, "new")
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "old"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_reads_the_same_however_it_was_saved(encoding):
    text = "# Nürburgring, Ã, 5°\r\nx;y\r\n1\u00a0000,5;2\r\n"
    assert files.decode_text(text.encode(encoding)) == text


def test_a_code_page_is_refused_where_letters_matter():
    assert files.decode_text("out = 'ü'".encode("utf-16"), unicode_only=True) == "out = 'ü'"
    with pytest.raises(UnicodeError):
        files.decode_text("out = 'ü'".encode("cp1252"), unicode_only=True)
