"""Lines as a car drove them give one clean lap."""

from itertools import pairwise

import numpy as np
import pytest

import hairpin
from hairpin.errors import InputError
from hairpin.maps.geometry import turns

from ..track_writers import table

RNG = np.random.default_rng(0)
LAP = 2 * np.pi * 200


def driven(*laps, drift=0.0):
    """Round a circle of 200 m radius, forwards and back between these numbers of laps."""
    legs = pairwise(laps)
    share = np.concatenate(
        [np.linspace(a, b, round(abs(b - a) * 500), endpoint=False) for a, b in legs]
    )
    angles = 2 * np.pi * share
    return np.column_stack([np.cos(angles), np.sin(angles)]) * (200 + drift * share)[:, None]


def standing(place, spread):
    return place + RNG.normal(0, spread, (300, 2))


ONE = driven(0, 1)
PIT = np.linspace((260, -150), (200, -3), 60)
RECORDINGS = {
    "overrun from off the line": np.vstack([(203, 0), driven(0.003, 1.01)]),
    "long overrun": driven(0, 1.4, drift=2),
    "five laps": driven(0, 5, drift=0.5),
    "two whole laps": driven(0, 2),
    "backs up": driven(0, 0.4, 0.35, 1),
    "backs up first": driven(0.02, 0, 1.03),
    "backs up last": driven(0, 1.05, 1.02),
    "stands still": np.vstack(
        [standing(ONE[0], 0.3), ONE[:250], standing(ONE[250], 1.5), ONE[251:]]
    ),
    "stray fix": np.vstack([ONE[:99], (3000, 3000), ONE[99:]]),
    "stops short": driven(0, 0.97),
    "from the pits and back": np.vstack([PIT, driven(0, 3), PIT[::-1] * (1, -1)]),
}


@pytest.mark.parametrize("points", RECORDINGS.values(), ids=RECORDINGS)
def test_a_recording_gives_one_lap_that_never_turns_back(read, points):
    scene = read(table(points, header="x,y"))
    [lane] = scene.lanes
    assert lane.closed
    assert scene.length == pytest.approx(LAP, rel=0.006)
    assert np.abs(np.linalg.norm(lane.centre, axis=1) - 200).max() < 5
    assert turns(np.vstack([lane.centre, lane.centre[:2]])).max() < np.pi / 2
    assert len(scene.notices) > 1


@pytest.mark.parametrize(("every", "noise"), [(1, 0.3), (10, 2.0)], ids=["10 Hz", "1 Hz"])
def test_a_receivers_noise_does_not_hide_the_lap(read, every, noise):
    points = driven(0, 4.2)[::every]
    scene = read(table(points + np.random.default_rng(1).normal(0, noise, points.shape)))
    assert (scene.lanes[0].closed, scene.length) == (True, pytest.approx(LAP, rel=0.02))


def test_a_models_recording_is_enlarged_as_one_lap_of_it_is(read):
    many, one = (read(table(driven(0, laps) / 20)) for laps in (12.3, 1))
    assert many.length == pytest.approx(one.length, rel=0.003)


def test_widths_stay_with_their_points(read):
    points = driven(0, 0.4, 0.35, 1.3)
    rows = np.column_stack([points, 6 + points / 100])
    [lane] = read(table(rows, header="x,y,right,left")).lanes
    found = np.column_stack([lane.right_width, lane.left_width])
    np.testing.assert_allclose(found, 6 + lane.centre / 100, atol=1e-3)


def test_a_figure_of_eight_keeps_both_loops(read):
    eight = np.vstack([ONE - (200, 0), (ONE - (200, 0)) * (-1, 1)])
    for points in (eight, np.vstack([eight, eight[:700]])):
        assert read(table(points)).length == pytest.approx(2 * LAP, rel=1e-3)
        assert read(table(points / 99), scale=99).length == pytest.approx(2 * LAP, rel=1e-3)


def test_a_sharp_corner_between_straights_is_kept(read):
    corners = [(0, 0), (400, 0), (800, 0), (100, 250)]
    np.testing.assert_array_equal(read(table(corners)).lanes[0].centre, corners)


@pytest.mark.parametrize(
    ("points", "cause"),
    [(driven(0, 0.5, 0), "runs back along itself"), (standing((0, 0), 1), "jump back and forth")],
)
def test_a_line_that_is_no_road_is_refused(read, points, cause):
    with pytest.raises(InputError, match=cause):
        read(table(points, header="x,y"))


def test_pure_pursuit_laps_every_recording(tmp_path):
    for name, points in RECORDINGS.items():
        (tmp_path / f"{name}.csv").write_text(table(points, header="x,y"))
    result = hairpin.evaluate("builtin:pure-pursuit", maps=tmp_path, episodes=2 * len(RECORDINGS))
    assert result.metrics["success"].mean == 1
