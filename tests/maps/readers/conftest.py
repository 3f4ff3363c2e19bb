import pytest

from hairpin.config.maps import ReaderSettings
from hairpin.maps.loading import load_scenes


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a track file whose name says nothing of its format."""

    def read(content, **settings):
        path = tmp_path / "track.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        [scene] = load_scenes(path, ReaderSettings(**settings))
        return scene

    return read
