import numpy as np
import pytest
import shapely

from hairpin.errors import InputError
from hairpin.maps.outline import END_MARGIN, SIDE_MARGIN, Strip, outline


def straight(start, end, width=8.0, height=0.0):
    centre = np.linspace(start, end, int(np.linalg.norm(np.subtract(end, start))) + 2)
    dx, dy = centre[1] - centre[0]
    side = np.array([-dy, dx]) / np.hypot(dx, dy) * width / 2
    return Strip(centre + side, centre - side, np.full(len(centre), height))


def ring(inner, outer, turns=1.0, climb=0.0):
    angles = np.linspace(0, 2 * np.pi * turns, int(150 * turns))
    spokes = np.column_stack([np.cos(angles), np.sin(angles)])
    return Strip(inner * spokes, outer * spokes, np.linspace(0, climb, len(angles)))


def areas(edges):
    """Positive for loops with the pavement inside them, given that it is on their left."""
    loops = [shapely.LinearRing(edge.points) for edge in edges]
    return sorted(shapely.Polygon(loop).area * (1 if loop.is_ccw else -1) for loop in loops)


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_shapely_on_one_level(seed):
    far_away = np.array([4e5, 5e6])
    ends = np.random.default_rng(seed).uniform(0, 80, (6, 2, 2)) + far_away
    union = shapely.union_all(
        [
            shapely.LineString([a - grow, b + grow]).buffer(4 + SIDE_MARGIN, cap_style="flat")
            for a, b in ends
            for grow in [END_MARGIN * (b - a) / np.linalg.norm(b - a)]
        ]
    )
    parts = shapely.get_parts(union)
    holes = [hole for part in parts for hole in part.interiors if shapely.Polygon(hole).area > 120]
    expected = shapely.MultiLineString([*(part.exterior for part in parts), *holes])
    found = shapely.MultiLineString([edge.points for edge in outline([straight(*e) for e in ends])])
    assert shapely.hausdorff_distance(found, expected) < 0.03


def test_pavement_lies_on_the_left():
    assert areas(outline([ring(15, 20)])) == pytest.approx([-np.pi * 225, np.pi * 400], rel=0.01)


def test_a_small_hole_stays_only_if_it_is_known_to_be_an_island():
    assert len(outline([ring(3, 8)], islands=[np.array([30.0, 0.0])])) == 1
    assert len(outline([ring(3, 8)], islands=[np.zeros(2)])) == 2


def test_coincident_strips_and_cracks_leave_no_edge():
    first = straight((0, 0), (30, 0))
    strips = [first, first, straight((30.3, 0), (60, 0)), straight((0, 8.06), (60, 8.06))]
    (edge,) = outline(strips)
    assert shapely.Polygon(edge.points).area == pytest.approx(60.5 * 16.16, rel=0.005)


def test_a_border_that_folds_over_in_a_tight_bend():
    (edge,) = outline([ring(-1, 6, turns=0.25)])
    assert np.array_equal(edge.points[0], edge.points[-1])
    assert shapely.Polygon(edge.points).contains(shapely.Point(3, 3))


def test_a_bridge_and_the_road_below_keep_their_own_edges():
    edges = outline([straight((-30, 0), (30, 0)), straight((0, -30), (0, 30), height=6.0)])
    assert [set(edge.elevation) for edge in edges] == [{0.0}, {6.0}]
    assert areas(edges) == pytest.approx([60.5 * 8.1] * 2, rel=0.005)


def test_a_ramp_that_passes_over_itself():
    (edge,) = outline([ring(15, 20, turns=2, climb=10)])
    length = np.linalg.norm(np.diff(edge.points, axis=0), axis=1).sum()
    assert length == pytest.approx(4 * np.pi * 35 + 10, rel=0.01)


def test_a_pile_of_roads_is_refused():
    with pytest.raises(InputError, match="on top of each other"):
        outline([ring(1, 5)] * 200)
