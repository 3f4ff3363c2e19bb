import numpy as np
import pytest
import shapely

from hairpin import generate_track
from hairpin.maps.scene import EdgeKind


@pytest.fixture(scope="module")
def sample():
    return [generate_track(seed) for seed in range(60)]


def turns(track):
    """Radians turned at each point, and the metres between points."""
    centre = track.lanes[0].centre @ [1, 1j]
    steps = np.roll(centre, -1) - centre
    return np.angle(steps / np.roll(steps, 1)), track.length / len(centre)


def turned_within(track, metres):
    """For every stretch of that length, the net turn and the sum of turns either way."""
    angles, spacing = turns(track)
    window = np.ones(round(metres / spacing))
    return np.convolve(angles, window, "valid"), np.convolve(np.abs(angles), window, "valid")


def test_a_seed_decides_the_track(sample):
    again = generate_track(7)
    np.testing.assert_array_equal(again.lanes[0].centre, sample[7].lanes[0].centre)
    np.testing.assert_array_equal(again.lanes[0].left_width, sample[7].lanes[0].left_width)
    assert len({track.fingerprint for track in sample}) == len(sample)


def test_tracks_make_one_full_turn_in_either_direction(sample):
    windings = np.array([turns(track)[0].sum() / (2 * np.pi) for track in sample])
    np.testing.assert_allclose(np.abs(windings), 1)
    assert 0.3 < (windings > 0).mean() < 0.7
    assert all(track.is_track and track.lanes[0].closed for track in sample)


def test_no_road_meets_itself(sample):
    for track in sample:
        borders = [edge.points for edge in track.edges if edge.kind == EdgeKind.BOUNDARY]
        rings = shapely.MultiLineString(borders)
        assert [ring.is_ring for ring in rings.geoms] == [True, True], track.name
        assert rings.is_simple, track.name
        assert shapely.LinearRing(track.lanes[0].centre).is_simple, track.name


def test_barriers_and_apex_cones_keep_off_the_road(sample):
    for track in sample:
        a, b = (shapely.Polygon(e.points) for e in track.edges if e.kind == EdgeKind.BOUNDARY)
        things = [shapely.LineString(e.points) for e in track.edges if e.kind == EdgeKind.BARRIER]
        things += [shapely.Point(cone.x, cone.y).buffer(cone.radius) for cone in track.cones]
        assert not shapely.intersects(a ^ b, things).any(), track.name


def test_tracks_vary_and_have_hairpins_chicanes_and_straights(sample):
    hairpins = chicanes = straights = 0
    for track in sample:
        net, total = turned_within(track, 100)
        hairpins += np.abs(net).max() > np.radians(160)
        chicanes += ((np.abs(net) < 0.3) & (total > np.radians(120))).any()
        straights += turned_within(track, 150)[1].min() < 0.01
    assert min(hairpins, chicanes, straights) >= len(sample) / 4

    lengths = [track.length for track in sample]
    widths = [track.lanes[0].left_width + track.lanes[0].right_width for track in sample]
    assert max(lengths) > 2.5 * min(lengths)
    assert max(map(np.mean, widths)) > 1.8 * min(map(np.mean, widths))
    assert all(width.max() > 1.05 * width.min() for width in widths)


def test_cones_stand_on_the_road_of_an_otherwise_equal_track(sample):
    plain, coned = sample[3], generate_track(3, cones=25)
    assert coned.fingerprint == plain.fingerprint
    assert len(coned.cones) == len(plain.cones) + 25
    a, b = (shapely.Polygon(e.points) for e in plain.edges if e.kind == EdgeKind.BOUNDARY)
    assert sum(shapely.contains_xy(a ^ b, cone.x, cone.y) for cone in coned.cones) == 25
