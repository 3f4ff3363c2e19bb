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
