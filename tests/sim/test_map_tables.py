import numpy as np
import pytest

from hairpin.maps.loading import index_scenes
from hairpin.sim.map_tables import load_or_build


@pytest.fixture
def lengths(tmp_path, monkeypatch):
    """Writes a ring, and gives its length through the cache and whether that had to be built."""
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))

    def measure(radius, recipe="length"):
        angles, built = np.linspace(0, 2 * np.pi, 200, endpoint=False), []
        points = radius * np.c_[np.cos(angles), np.sin(angles)]
        np.savetxt(tmp_path / "ring.csv", points, delimiter=",")

        def build(scene):
            built.append(scene)
            return np.array([scene.length]), np.empty(0, np.int32)

        (entry,) = index_scenes(tmp_path / "ring.csv")
        length, nothing = load_or_build(entry, recipe, build, [float, np.int32])
        assert (nothing.dtype, len(nothing)) == (np.int32, 0)
        return round(length[0] / (2 * np.pi)), bool(built)

    return measure


def test_a_scene_is_built_once_for_each_content_and_recipe(lengths):
    assert [lengths(100), lengths(100)] == [(100, True), (100, False)]
    assert [lengths(120), lengths(100, "other")] == [(120, True), (100, True)]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-3], lambda x: x[:-1] + b"\x01", lambda x: x[::-1]]
)
def test_a_damaged_entry_is_built_again(lengths, tmp_path, damage):
    lengths(100)
    (entry,) = (path for path in (tmp_path / "cache" / "tables").rglob("*") if path.is_file())
    entry.write_bytes(damage(entry.read_bytes()))
    assert [lengths(100), lengths(100)] == [(100, True), (100, False)]
