import numpy as np
import pytest
import shapely

from hairpin.maps.geometry import interpolate, stations
from hairpin.maps.polylines import interpolate_lines, measure_stations, simplify_lines

COUNTS = np.array([2, 40, 3, 2, 17])


@pytest.fixture
def lines():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(count, 2)).cumsum(axis=0) for count in COUNTS]


def test_each_line_keeps_the_points_that_shapely_keeps(lines):
    for line, kept in zip(lines, simplify_lines(lines, 0.7), strict=True):
        expected = shapely.LineString(line).simplify(0.7, preserve_topology=False)
        np.testing.assert_array_equal(line[kept], expected.coords)


def test_lines_are_measured_and_interpolated_as_each_would_be_alone(lines):
    lines[1][5] = lines[1][4]
    points = np.concatenate(lines)
    along = measure_stations(points, COUNTS)
    np.testing.assert_array_equal(along, np.concatenate([stations(line) for line in lines]))
    for index, line in enumerate(lines):
        at = np.r_[-1, stations(line), np.linspace(0, 60, 50)]
        found = interpolate_lines(at, np.full(len(at), index), along, COUNTS, points)
        np.testing.assert_allclose(found, interpolate(at, stations(line), line), atol=1e-12)
