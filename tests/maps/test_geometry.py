"""Properties of lines and curves, against Shapely and closed forms."""

from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import fresnel

from hairpin.maps.generators.town import Pose, curve
from hairpin.maps.geometry import (
    curvatures,
    interpolate,
    left_normals,
    project_on_line,
    simplify,
    stations,
    tangents,
)
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.readers.tracks.geographic import project
from hairpin.maps.scene import EdgeKind, Lane
from hairpin.maps.track import build_track

from .opendrive_writers import ONE_WAY, document, road

property_test = settings(derandomize=True, database=None, deadline=None, max_examples=40)
# On a grid, so that repeated points, ties and lines that double back are common.
coordinates = st.integers(-400, 400).map(lambda quarters: quarters / 4)
points = st.tuples(coordinates, coordinates)
lines = st.lists(points, min_size=2, max_size=20).map(np.array)
angles, sides = st.floats(-np.pi, np.pi), st.sampled_from([1, -1])


def circle(centre, radius, turns):
    return centre + radius * np.column_stack([np.cos(turns), np.sin(turns)])


def lane_along(centre, half_width=2.0, closed=False):
    half = np.full(len(centre), half_width)
    return Lane(centre, half, half, 0 * half, closed)


@property_test
@given(line=lines, share=st.floats(0, 1))
def test_distances_along_a_line_are_shapelys(line, share):
    along, expected = stations(line), shapely.LineString(line)
    assert along[-1] == pytest.approx(expected.length)
    [found] = interpolate(np.array([share * along[-1]]), along, line)
    assert found == pytest.approx(expected.interpolate(share * along[-1]).coords[0], abs=1e-6)


@property_test
@given(line=lines, tolerance=st.floats(0, 50))
def test_a_simplified_line_stays_within_its_tolerance(line, tolerance):
    kept = simplify(line, tolerance)
    assert (kept[0], kept[-1]) == (0, len(line) - 1)
    for start, end in pairwise(kept):
        chord = shapely.MultiPoint(line[[start, end]]).convex_hull
        assert shapely.distance(shapely.points(line[start:end]), chord).max() <= tolerance + 1e-9


@property_test
@given(seed=st.integers(0, 1000), tolerance=st.floats(0.01, 5))
def test_simplifying_keeps_the_points_that_shapely_keeps(seed, tolerance):
    walk = np.random.default_rng(seed).normal(size=(60, 2)).cumsum(axis=0)
    expected = shapely.LineString(walk).simplify(tolerance, preserve_topology=False)
    np.testing.assert_array_equal(walk[simplify(walk, tolerance)], expected.coords)


@property_test
@given(centre=points, radius=st.floats(0.5, 1000), count=st.integers(3, 100), side=sides)
def test_directions_and_curvature_of_a_circle(centre, radius, count, side):
    turns = side * np.linspace(0, 2 * np.pi, count, endpoint=False)
    ring, outwards = circle(centre, radius, turns), circle(0, 1, turns)
    assert curvatures(ring, closed=True) == pytest.approx(side / radius)
    assert curvatures(ring)[[0, 1, -1]] == pytest.approx([0, side / radius, 0])
    assert left_normals(ring, closed=True) == pytest.approx(-side * outwards, abs=1e-9)
    assert tangents(ring)[1] == pytest.approx(side * outwards[1, ::-1] * (-1, 1), abs=1e-9)


@property_test
@given(line=lines, closed=st.booleans())
def test_a_line_run_backwards_turns_the_other_way_even_where_it_is_degenerate(line, closed):
    for measure in (curvatures, tangents, left_normals):
        assert measure(line[::-1], closed)[::-1] == pytest.approx(-measure(line, closed))


@property_test
@given(line=st.lists(points, min_size=2, max_size=10, unique=True).map(np.array), sign=points)
def test_a_stop_line_is_at_the_point_of_its_lane_nearest_to_the_sign(line, sign):
    station, _ = project_on_line(np.array(sign), line)
    lane, post = shapely.LineString(line), shapely.Point(sign)
    assert lane.interpolate(station).distance(post) == pytest.approx(lane.distance(post))


@property_test
@given(longitude=st.floats(-180, 180), latitude=st.floats(-70, 70), bearing=angles)
def test_projected_distances_are_those_on_the_ellipsoid(longitude, latitude, bearing):
    degrees = np.array([[0, 0], [np.cos(bearing), np.sin(bearing)]]) / 50 + (longitude, latitude)
    degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
    east, north = np.radians(degrees).T
    squashed = (1 - 1 / 298.257223563) ** 2
    normal = 6_378_137 / np.sqrt(np.cos(north) ** 2 + squashed * np.sin(north) ** 2)
    ring = normal * np.cos(north)
    in_space = np.array(
        [ring * np.cos(east), ring * np.sin(east), squashed * normal * np.sin(north)]
    )
    chord = np.linalg.norm(np.diff(in_space))
    assert stations(project(degrees))[-1] == pytest.approx(chord, abs=0.01)


@property_test
@given(radius=st.floats(30, 300), half_width=st.floats(2, 8), verge=st.floats(0.5, 8), side=sides)
def test_a_round_track_has_round_edges_with_the_road_on_their_left(radius, half_width, verge, side):
    centre = circle(0, radius, side * np.linspace(0, 2 * np.pi, 200, endpoint=False))
    edges = build_track("", "", lane_along(centre, half_width, closed=True), verge=verge).edges
    assert len(edges) == 4
    for edge in edges:
        outwards = 1 if shapely.LinearRing(edge.points).is_ccw else -1
        aside = half_width + verge * (edge.kind == EdgeKind.BARRIER)
        assert np.hypot(*edge.points.T) == pytest.approx(radius + outwards * aside, abs=0.05)


@property_test
@given(start=points, heading=angles, radius=st.floats(4, 40), turn=st.floats(0.7, 2), side=sides)
def test_a_turn_between_poses_on_a_circle_follows_it(start, heading, radius, turn, side):
    first = Pose(complex(*start), np.exp(1j * heading))
    centre, swing = first.point + 1j * side * radius * first.direction, np.exp(1j * side * turn)
    last = Pose(centre + (first.point - centre) * swing, first.direction * swing)
    path = curve(first, last)
    assert path[[0, -1]] == pytest.approx([first.point, last.point])
    assert np.abs(path - centre) == pytest.approx(radius, rel=2e-3)


@settings(property_test, max_examples=20)
@given(
    start=points,
    heading=angles,
    length=st.floats(5, 60),
    ends=st.tuples(*[st.floats(-0.05, 0.05)] * 2),
)
def test_any_spiral_ends_where_the_fresnel_integrals_say(start, heading, length, ends):
    rate = (ends[1] - ends[0]) / length
    assume(abs(rate) > 1e-5)
    scale = np.sqrt(np.pi / abs(rate))
    sin, cos = fresnel(np.array(ends) / rate / scale)
    chord = scale * np.diff(cos + 1j * np.sign(rate) * sin)[0]
    expected = complex(*start) + chord * np.exp(1j * (heading - ends[0] ** 2 / (2 * rate)))
    shape = '<spiral curvStart="{}" curvEnd="{}"/>'.format(*ends)
    lanes = '<laneOffset s="0" a="2"/>' + ONE_WAY
    written = document(road(1, shape, length, (*start, heading), lanes))
    [lane] = read_opendrive("", written.encode()).lanes
    assert complex(*lane.centre[-1]) == pytest.approx(expected, abs=3e-3)
