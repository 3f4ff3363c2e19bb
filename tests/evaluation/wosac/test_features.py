"""The cases of Waymo's own unit tests, and comparisons with shapely and exhaustive search."""

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose

from hairpin.evaluation.wosac.features import (
    box_edge_distances,
    central_mask,
    edge_distances,
    kinematics,
    nearest_segments,
    object_distances,
    red_light_violations,
    speeds,
    times_to_collision,
)
from hairpin.evaluation.wosac.scoring import (
    FEATURES,
    event_likelihood,
    histogram_likelihood,
    weighted_scores,
)
from hairpin.maps.scene import Edge, Lane, Light, Scene, Signal

NAN = np.nan


def poses(x, y=0.0, heading=0.0, z=0.0):
    return np.stack(np.broadcast_arrays(x, y, z, heading), axis=-1).astype(float)


def test_central_differences():
    positions = np.array([[0], [0.5], [1.5], [2], [3.5]])
    assert_allclose(speeds(positions, 1), [NAN, 0.75, 0.75, 1, NAN])


def test_kinematics():
    found = kinematics(poses([5, 6, 8, 9, 9], heading=[0, 1, 3, 2, 0]), 1)
    assert_allclose(found["linear_speed"], [NAN, 1.5, 1.5, 0.5, NAN])
    assert_allclose(found["linear_acceleration"], [NAN, NAN, -0.5, NAN, NAN])
    assert_allclose(found["angular_speed"], [NAN, 1.5, 0.5, -1.5, NAN])
    assert_allclose(found["angular_acceleration"], [NAN, NAN, -1.5, NAN, NAN])


def test_constant_motion_through_wrapped_headings():
    time = np.arange(50) / 10
    found = kinematics(poses(time, 2 * time, np.angle(np.exp(5j * time)), 3 * time))
    assert_allclose(np.array([*found.values()])[:, 2:-2].T, [[14**0.5, 0, 5, 0]] * 46, atol=1e-9)


@pytest.mark.parametrize(
    "row", ["TTTTT FTTTF FFTFF", "FTTFF FFFFF FFFFF", "FTFTF FFTFF FFFFF", "TFTFT FTFTF FFTFF"]
)
def test_masks(row):
    valid, speed, acceleration = (np.array(list(flags)) == "T" for flags in row.split())
    assert (central_mask(valid) == speed).all()
    assert (central_mask(central_mask(valid)) == acceleration).all()


def distance(first, second, rounding, valid=(True, True)):
    """Between two boxes, each (x, y, heading, length, width)."""
    boxes = np.array([first, second], float)
    placed = poses(*boxes.T[:3])[None, :, None]
    present = np.array(valid)[:, None]
    return object_distances(placed, boxes[:, 3:], present, np.array([0]), rounding).item()


def test_distances_between_boxes():
    assert distance((0, 0, 0, 2, 1), (3, 0, 0, 4, 1), 0) == pytest.approx(0)
    assert distance((0, 0, 0, 2, 1), (2.7, 0, 0, 4, 1), 0) == pytest.approx(-0.3)
    apart = (6, 0, np.pi, 2, 1), (-6, 0, 0, 2, 1)
    assert distance(*apart, 0.7) == pytest.approx(10)
    assert distance(*apart, 0.7, valid=(True, False)) == 1e10
    rounded = [distance((0, 0, 0, 2, 2), (4, 3, 0, 6, 4), share) for share in (0, 0.5, 1)]
    assert rounded == pytest.approx([0, 0.62132, 1.24264], abs=1e-5)


def test_the_nearest_object_agrees_with_a_minkowski_difference():
    rng = np.random.default_rng(0)
    placed = poses(*rng.uniform(-12, 12, (3, 40)))
    sizes = rng.uniform(0.5, 6, (40, 2))
    radii = 0.35 * sizes.min(axis=1)
    cores = (sizes / 2 - radii[:, None])[:, None] * [(1, 1), (1, -1), (-1, -1), (-1, 1)] @ [1, 1j]
    cores = cores * np.exp(1j * placed[:, 3:]) + (placed[:, :2] @ [1, 1j])[:, None]
    corners = (cores[:, None, :, None] - cores[None, :, None, :]).reshape(1600, 16)
    hulls = shapely.convex_hull(shapely.multipoints(np.dstack([corners.real, corners.imag])))
    signs = np.where(shapely.contains_xy(hulls, 0, 0), -1, 1)
    gaps = signs * shapely.distance(shapely.boundary(hulls), shapely.Point(0, 0))
    gaps = gaps.reshape(40, 40) - radii - radii[:, None] + np.diag(np.full(40, np.inf))
    found = object_distances(placed[None, :, None], sizes, np.ones((40, 1), bool), np.arange(40))
    assert found.min() < 0 < found.max()
    assert_allclose(found.ravel(), gaps.min(axis=1), atol=1e-9)


def times(placed, speed, size=(4.0, 2.0)):
    count = len(placed)
    return times_to_collision(
        placed[None, :, None],
        np.array(speed, float)[None, :, None],
        np.tile(size, (count, 1)),
        np.ones((count, 1), bool),
        np.arange(count),
    ).ravel()


def test_time_to_collision():
    grid = poses([-3, 0, 3] * 3, np.repeat([-3, 0, 3], 3))
    assert_allclose(times(grid, [10, 6, 1] * 3, (1.0, 1.0)), [0.5, 0.4, 5] * 3)
    x, slowing = [0, 5, 10, 15], [10, 6, 3, 1]
    assert_allclose(times(poses(x), [6, 10, 3, 1]), [5, 1 / 7, 1 / 2, 5])
    assert_allclose(times(poses(x, [0, 2.1, 1.1, 0]), slowing), [6 / 7, 1 / 3, 1 / 2, 5])
    just = np.radians(75) - 0.01
    misaligned = poses(x, heading=[0, just + 0.02, 0, just])
    expected = [6 / 7, 5, (3 - 2 * np.cos(just) - np.sin(just)) / 2, 5]
    assert_allclose(times(misaligned, slowing), expected)
    assert_allclose(times(poses(x), [NAN] * 4), 5)


def test_headings_either_side_of_pi_count_as_misaligned():
    assert times(poses([0, -5], heading=[3.14, 3.14]), [2, 1])[0] == pytest.approx(1, abs=0.01)
    assert times(poses([0, -5], heading=[3.14, -3.14]), [2, 1])[0] == 5


def edge(*points, elevation=0.0):
    return Edge(np.array(points, float), np.full(len(points), elevation))


def to_edges(points, *edges):
    return edge_distances(poses(*np.transpose(points))[:, :3], edges)


GRID = np.random.default_rng(0).uniform(-2, 2, (500, 2))


def test_distances_to_open_edges():
    assert_allclose(to_edges([(-1, 1), (2, 1)], edge((0, 0), (0, 2))), [-1, 2])
    assert_allclose(to_edges([(0, 1), (3, -1)], edge((0, 0), (2, 0))), [-1, 2**0.5])
    corridor = edge((0, 9), (0, -9)), edge((2, -9), (2, 9))
    assert_allclose(to_edges(GRID, *corridor), abs(GRID[:, 0] - 1) - 1)


SQUARE = [(0.8, 0.8), (-0.8, 0.8), (-0.8, -0.8), (0.8, -0.8), (0.8, 0.8)]
DART = [(1.5, 0), (-1, 0.7), (0, 0), (-1, -0.7), (1.5, 0)]


@pytest.mark.parametrize("ring", [SQUARE, DART])
@pytest.mark.parametrize("way", [1, -1])
def test_distances_to_a_loop_agree_with_shapely(ring, way):
    shape = shapely.Polygon(ring)
    signs = np.where(shapely.contains_xy(shape, *GRID.T), -way, way)
    expected = signs * shapely.distance(shape.exterior, shapely.points(GRID))
    assert_allclose(to_edges(GRID, edge(*ring[::way])), expected, atol=1e-12)


def test_distances_to_a_circle():
    angles = np.linspace(0, 2 * np.pi, 41)
    circle = edge(*1.2 * np.column_stack([np.cos(angles), np.sin(angles)]))
    assert_allclose(to_edges(GRID, circle), np.hypot(*GRID.T) - 1.2, atol=0.01)


def test_only_the_longest_edge_is_a_loop():
    beyond_the_tip, longer = [(2.5, -0.5)], edge(*((x, 100) for x in range(9)))
    assert to_edges(beyond_the_tip, edge(*DART)) > 0 > to_edges(beyond_the_tip, edge(*DART), longer)


def test_a_box_is_measured_from_its_worst_bottom_corner_on_its_own_level():
    ground, bridge = edge((-9, -5), (9, -5)), edge((-9, 1), (9, 1), elevation=4)
    boxes = poses(0, heading=np.pi / 2, z=[2, 6])[None, None]
    found = box_edge_distances(boxes, np.array([[4.0, 2, 4]]), [ground, bridge])
    assert_allclose(found.ravel(), [-3, 3])


@pytest.mark.parametrize("reflected", [False, True])
def test_the_nearest_segment_agrees_with_exhaustive_search(reflected):
    rng = np.random.default_rng(1)
    starts = rng.normal(size=(1000, 3)).cumsum(axis=0)
    chords, points = rng.normal(size=(1000, 3)), starts[::3] + rng.normal(0, 4, (334, 3))
    offsets = points[:, None] - starts
    shares = (offsets * chords)[..., :2].sum(-1) / (chords[:, :2] ** 2).sum(-1)
    residuals = offsets + (1 if reflected else -1) * shares.clip(0, 1)[..., None] * chords
    found = nearest_segments(points, starts, chords, reflected=reflected)
    assert (found == np.linalg.norm(residuals, axis=-1).argmin(axis=1)).all()


@pytest.mark.parametrize(
    ("change", "steps"),
    [
        ({}, [2]),
        ({"light": Light.YELLOW}, []),
        ({"y": 4}, []),
        ({"way": -1}, []),
        ({"freeway": True}, []),
    ],
)
def test_only_crossing_ones_own_stop_point_at_red_is_a_violation(change, steps):
    def violations(light=Light.RED, y=0, way=1, freeway=False):
        ones, along = np.ones(21), np.arange(21.0)
        lanes = [
            Lane(np.column_stack([along, ones * side]), ones, ones, ones, freeway=freeway)
            for side in (4, 0)
        ]
        signal = Signal(1, 10, np.full(4, light), stop_points=np.tile([10.0, 0], (4, 1)))
        positions = poses([7.5, 9.5, 11.5, 13.5], y)[::way, :2]
        return red_light_violations(positions, Scene("", "", tuple(lanes), signals=(signal,)))

    assert np.flatnonzero(violations(**change)).tolist() == steps


def test_histograms_are_each_agents_own_and_put_nan_in_the_last_bin():
    simulated = np.array([[[-9, 1, NAN, 9], [0, 0, 0, 0]]])
    logged = np.array([[0.5, 2, 0, 0], [1, 0, 0, 0]])
    mask = np.array([[1, 1, 0, 0], [1, 0, 0, 0]], bool)
    found = histogram_likelihood(simulated, logged, mask, (0, 2, 2))
    assert found == pytest.approx((1.1 * 3.1 * 0.1) ** (1 / 3) / 4.2)


@pytest.mark.parametrize("agreeing", [0, 1, 4])
def test_events_are_scored_by_agreement_with_the_log(agreeing):
    flags = np.arange(4)[:, None] < agreeing
    assert event_likelihood(flags, np.array([True])) == pytest.approx(agreeing / 4, abs=0.001)
    assert event_likelihood(~flags, np.array([False])) == pytest.approx(agreeing / 4, abs=0.001)


def test_groups_are_weighted_means():
    by_group = {"kinematic": 0.5, "interactive": 0, "map": 1}
    likelihoods = {name: by_group[f.group] for name, f in FEATURES.items()} | {"collision": 1}
    scores = weighted_scores(likelihoods, dict.fromkeys(FEATURES, 1) | {"collision": 2})
    assert [scores[f"{group}_realism"] for group in by_group] == [0.5, 0.5, 1]
