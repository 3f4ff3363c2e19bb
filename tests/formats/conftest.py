import shutil
from pathlib import Path

import pytest

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    """Work in a copy of what one format's version of Hairpin stored."""
    shutil.copytree(request.param, tmp_path / "déjà vu")
    monkeypatch.chdir(tmp_path / "déjà vu")
    return request.param
