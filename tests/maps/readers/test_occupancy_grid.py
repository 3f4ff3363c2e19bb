"""An occupancy grid gives the road between its walls, however SLAM has left them."""

import json
import re

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial import KDTree

from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError
from hairpin.maps.geometry import interpolate, stations
from hairpin.maps.loading import load_scenes, unusable_files
from hairpin.maps.readers.validation import validate_scene

from ..grid_writers import CENTRE, FREE, UNKNOWN, WALL, X, Y, box, draw, write_grid
from ..mutants import damage_bytes, damage_json, mutant

pytestmark = pytest.mark.filterwarnings("error")
CLEAN, DRAWN = draw(), draw(beyond=FREE)


def lane_of(path, **settings):
    [scene] = load_scenes(path, ReaderSettings(scale=1, **settings))
    return scene.lanes[0]


def errors(lane, truth=CENTRE):
    truth = np.vstack([truth, truth[:1]])
    along = stations(truth)
    return KDTree(interpolate(np.arange(0, along[-1], 0.01), along, truth)).query(lane.centre)[0]


def with_specks(cells):
    rng, cells = np.random.default_rng(0), cells.copy()
    cells[rng.random(cells.shape) < 0.01] = WALL
    cells[rng.random(cells.shape) < 0.01] = FREE
    for row, column in rng.integers((218, 318), size=(40, 2)):
        cells[row : row + 2, column : column + 2] = WALL
    return cells


def with_gaps(cells):
    """Half a metre each, in both walls, with the beams that went through them."""
    beams = (np.abs(X[..., None] - (10, 14, 19)) < 0.25).any(axis=2) | (np.abs(Y - 12) < 0.25)
    return np.where(beams & box(2, 2, 29, 20), FREE, cells)


def with_rooms(cells):
    """One has a door wider than the road, and a table. The other has two doors."""
    cells = np.where(box(24, 9.8, 28, 12.2) | box(26.6, 6, 31.5, 16), FREE, cells)
    cells[box(28.5, 10, 29.5, 12)] = WALL
    cells[box(10, 19, 17, 21.5) | box(11, 17, 12, 20) | box(14, 17, 15, 20)] = FREE
    return cells


@pytest.mark.parametrize("cells", [CLEAN, DRAWN], ids=["mapped", "drawn"])
@pytest.mark.parametrize(
    "faults",
    [[], [with_specks], [with_gaps], [with_rooms], [with_rooms, with_gaps, with_specks]],
    ids=["clean", "specks", "gaps", "rooms", "all"],
)
def test_the_loop_and_its_width_are_found(tmp_path, cells, faults):
    for fault in faults:
        cells = fault(cells)
    lane = lane_of(write_grid(tmp_path, cells))
    assert lane.closed
    assert lane.length == pytest.approx(stations(CENTRE)[-1], rel=0.02)
    assert np.quantile(errors(lane), 0.95) < (0.15 if faults else 0.03)
    assert errors(lane).max() < 0.3
    assert np.quantile(lane.left_width + lane.right_width, [0.1, 0.9]) == pytest.approx(2, abs=0.3)


def test_the_road_passes_a_box_that_stands_on_it(tmp_path):
    lane = lane_of(write_grid(tmp_path, np.where(box(24.3, 10.7, 24.9, 11.3), WALL, CLEAN)))
    to_box = np.linalg.norm(lane.centre - (24.6, 11), axis=1)
    assert (to_box - lane.left_width).min() > 0.25


def test_origin_yaw_and_resolution_place_the_image(tmp_path):
    lane = lane_of(write_grid(tmp_path, CLEAN, origin=[100, -40, np.pi / 2], resolution=0.2))
    assert errors(lane, (100, -40) + 2 * CENTRE[:, ::-1] * (-1, 1)).max() < 0.08


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (255 - CLEAN, {"negate": 1}),
        (np.where(CLEAN == FREE, 150, 100), {"free_thresh": 0.5}),
        (np.where(CLEAN == FREE, 150, 100), {"free_thresh": 0.9, "occupied_thresh": 0.5}),
        (np.select([CLEAN == FREE, CLEAN == UNKNOWN], [0, 255], 100), {"mode": "raw"}),
        (np.dstack([CLEAN] * 3), {"image": "map.png"}),
        (np.dstack([0 * CLEAN + FREE, 255 * (CLEAN == FREE)]), {"image": "map.png"}),
    ],
)
def test_thresholds_negate_and_modes_say_what_is_free(tmp_path, cells, keys):
    assert errors(lane_of(write_grid(tmp_path, cells, **keys))).max() < 0.04


def test_the_lap_starts_where_the_mapping_car_did_unless_a_start_is_given(tmp_path):
    path = write_grid(tmp_path, CLEAN, origin=[-15, -5, 0])
    for start, place, direction in [(None, (0, 0), 1), ((0, 12, np.pi), (0, 12), -1)]:
        first, second = lane_of(path, start=start).centre[:2]
        assert first == pytest.approx(place, abs=0.3)
        assert np.sign(second[0] - first[0]) == direction


def test_two_loops_are_refused_with_points_that_choose_between_them(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 300)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    rings = (8, 11) + 6 * circle, (24, 11) + 5 * circle
    with pytest.raises(InputError, match=r"ambiguous.*give a point") as refusal:
        lane_of(path := write_grid(tmp_path, cells := draw(*rings)))
    first, second = map(json.loads, re.findall(r"\[[\d., ]+]", str(refusal.value)))
    assert errors(lane_of(path, start=first), rings[0]).max() < 0.04
    assert errors(lane_of(write_grid(tmp_path, cells, start=second)), rings[1]).max() < 0.04
    with pytest.raises(InputError, match="point lies on no closed loop"):
        lane_of(write_grid(tmp_path, cells, start=[8, 11]))


def test_a_short_cut_is_ambiguous_and_a_point_takes_the_longest_lap_through_it(tmp_path):
    path = write_grid(tmp_path, draw(CENTRE, np.linspace((17, 5.5), (17, 16.5), 200)))
    with pytest.raises(InputError, match="ambiguous, as 3 fit"):
        lane_of(path)
    assert errors(lane_of(path, start=(25, 11))).max() < 0.2
    assert lane_of(path, start=(17, 11)).centre[:, 0].max() < 17.5


@pytest.mark.parametrize(
    "cells", [0 * CLEAN, 0 * CLEAN + FREE, np.where(box(23, 11, 27, 11.3), WALL, DRAWN)]
)
def test_a_grid_without_a_loop_is_refused(tmp_path, cells):
    with pytest.raises(InputError, match="no closed loop"):
        lane_of(write_grid(tmp_path, cells))


def test_a_folder_gives_one_map_that_follows_its_image(tmp_path, caplog):
    path = write_grid(tmp_path, CLEAN)
    path.write_text(path.read_text().replace("map.pgm", "/home/robot/maps/map.pgm"))
    assert errors(lane_of(tmp_path)).max() < 0.04
    assert (caplog.text, unusable_files([str(tmp_path)], ReaderSettings())) == ("", {})
    Image.fromarray(np.roll(CLEAN, 10, axis=1)[::-1].astype(np.uint8)).save(tmp_path / "map.pgm")
    assert errors(lane_of(tmp_path), CENTRE + np.array([1, 0])).max() < 0.04
    (tmp_path / "map.pgm").unlink()
    with pytest.raises(InputError, match=r"it needs map\.pgm"):
        lane_of(path)


@pytest.mark.parametrize("damaged", ["map.yaml", "map.pgm", "map.png"])
def test_a_damaged_grid_gives_a_valid_scene_or_is_refused(tmp_path, monkeypatch, damaged):
    monkeypatch.setenv("HAIRPIN_CACHE", str(tmp_path / "cache"))
    image = "map.png" if damaged == "map.png" else "map.pgm"
    path, refusals = write_grid(tmp_path, CLEAN[::4, ::4], image, resolution=0.4), []
    path.write_text(json.dumps(yaml.safe_load(path.read_text())))
    valid, damage = (tmp_path / damaged).read_bytes(), damage_bytes
    for seed in range(20):
        content = mutant(valid, damage_json if damaged == "map.yaml" else damage, seed)
        (tmp_path / damaged).write_bytes(content)
        try:
            validate_scene(*load_scenes(path))
        except InputError as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if str(path) not in text or "\n" in text] == []


@pytest.mark.parametrize("name", ["Austin", "Monza", "Spa"])
def test_real_grids_give_their_published_centre_lines(data, name):
    lane = lane_of(data / f"tracks/grids/{name}_map.yaml")
    published = np.loadtxt(data / f"tracks/f1tenth/{name}_centerline.csv", delimiter=",")[:, :2]
    assert np.quantile(errors(lane, published), 0.95) < 0.03
    assert lane.length == pytest.approx(stations(published)[-1], rel=0.01)
