"""Whatever happens to a file, it gives a valid scene or a message that names it."""

import dataclasses

import numpy as np
import pytest

from hairpin.config.maps import MapSettings
from hairpin.errors import InputError
from hairpin.maps.loading import load_scenes
from hairpin.maps.readers.validation import validate_scene
from hairpin.maps.routes import routes_through
from hairpin.maps.scene import StopSign

from .mutants import MAPS, ROUTES, TOWN, damage_xml, mutant

pytestmark = pytest.mark.filterwarnings("error")  # NumPy's would be printed above the message


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))


def numbers_in(value):
    if dataclasses.is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    if isinstance(value, tuple):
        return [numbers for part in value for numbers in numbers_in(part)]
    return [np.ravel(value)] if np.asarray(value).dtype.kind == "f" else []


def accepted(read, path, valid, damage, count):
    """What `read` makes of the valid file, and of those of its mutants that it does not refuse."""
    path.write_bytes(valid)
    scenes, refusals = list(read()), []
    for seed in range(count):
        path.write_bytes(mutant(valid, damage, seed))
        try:
            scenes += read()
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if str(path) not in text or "\n" in text] == []
    return scenes


@pytest.mark.parametrize("format", MAPS)
def test_a_damaged_map_gives_a_valid_scene_or_is_refused(tmp_path, format):
    path = tmp_path / "map"
    for scene in accepted(lambda: load_scenes(path), path, *MAPS[format], count=40):
        assert np.abs(np.concatenate(numbers_in(scene))).max() < 1e9
        lines = [x.centre for x in scene.lanes] + [x.points for x in scene.edges + scene.markings]
        assert min(map(len, lines)) >= 2
        assert np.ptp(np.vstack(lines), axis=0).max() <= 200_000
        links = [index for lane in scene.lanes for index in lane.successors + lane.neighbours]
        links += [line.lane for line in scene.signals + scene.stop_signs]
        assert set(links) <= set(range(len(scene.lanes)))


def test_a_damaged_route_file_gives_a_valid_scene_or_is_refused(tmp_path):
    (tmp_path / "town.xodr").write_bytes(TOWN)
    towns, path = load_scenes(tmp_path / "town.xodr"), tmp_path / "routes.xml"
    settings = MapSettings(routes=str(path))
    for scene in accepted(lambda: routes_through(towns, settings, 1), path, ROUTES, damage_xml, 60):
        assert np.isfinite(np.concatenate(numbers_in(scene.route))).all()
        assert np.diff(scene.route.points, axis=0).any(axis=1).all()


def test_what_no_kernel_could_be_given_is_refused(street):
    invalid = {
        "an edge has fewer than two points": {"edges": (street.edge((0, 0)),)},
        "a point of an edge is NaN": {"edges": (street.edge((0, 0), (1, 0), z=np.nan),)},
        "lane 0 repeats a point": {"lanes": (street.lane((0, 0), (0, 0), (1, 0)),)},
        "does not exist": {"lanes": (street.lane((0, 0), (1, 0), successors=(1,)),)},
        "lies on no lane": {"stop_signs": (StopSign(-1, 0.0),)},
    }
    for cause, parts in invalid.items():
        with pytest.raises(InputError, match=cause):
            validate_scene(street.road(**parts))
