"""What the simulator relies on in every town, read or generated, and agreement with CARLA."""

from collections import defaultdict
from functools import cache
from itertools import combinations

import numpy as np
import pytest
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hairpin.maps.generators.town import generate_town
from hairpin.maps.geometry import curvatures, left_normals, stations, tangents
from hairpin.maps.loading import load_scenes
from hairpin.maps.outline import HEADROOM
from hairpin.maps.readers.elements import parse_xml
from hairpin.maps.readers.opendrive import read_opendrive
from hairpin.maps.readers.opendrive.network import Network
from hairpin.maps.scene import LaneKind

CARLA_TOWNS = [f"carla/Town{n}" for n in ("01", "02", "03", "04", "10HD")] + ["carla_2019/Town01"]
SEEDS = range(5)
NARROW = {f"narrow-{seed}": seed for seed in range(3)}

generated = cache(generate_town)


@cache
def read(data, name):
    return load_scenes(data / "opendrive" / f"{name}.xodr")[0]


@pytest.fixture(params=[*SEEDS, *NARROW, *CARLA_TOWNS])
def town(request):
    if request.param in NARROW:
        return generated(NARROW[request.param], narrow=True)
    if request.param in SEEDS:
        return generated(request.param)
    return read(request.getfixturevalue("data"), request.param)


def driving(scene):
    return [lane for lane in scene.lanes if lane.kind == LaneKind.DRIVING]


def segments(edges):
    """[n, 2, 3] with heights."""
    lines = [np.column_stack([edge.points, edge.elevation]) for edge in edges]
    return np.vstack([np.stack([line[:-1], line[1:]], axis=1) for line in lines])


def places_where_a_car_touches_an_edge(scene):
    boxes, places = [], []
    for lane in driving(scene):
        fits = lane.left_width + lane.right_width > 2.5
        ahead, left = 2.4 * tangents(lane.centre), 1.0 * left_normals(lane.centre)
        corners = np.stack([ahead + left, left - ahead, -ahead - left, ahead - left], axis=1)
        boxes.append((lane.centre[:, None] + corners)[fits])
        places.append(np.column_stack([lane.centre, lane.elevation])[fits])
    places, edges = np.vstack(places), segments(scene.edges)
    tree = shapely.STRtree(shapely.linestrings(edges))
    car, edge = tree.query(shapely.polygons(np.vstack(boxes)), "intersects")
    return places[car[np.abs(places[car, 2] - edges[edge, :, 2].mean(axis=1)) < HEADROOM]]


def connected_share(scene, changing_lanes):
    """The share of driving lane in the largest part within which all lanes reach each other."""
    links = [
        (index, other)
        for index, lane in enumerate(scene.lanes)
        for other in lane.successors + (lane.neighbours if changing_lanes else ())
    ]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), shape=[len(scene.lanes)] * 2)
    _, parts = connected_components(graph, connection="strong")
    lengths = [lane.length * (lane.kind == LaneKind.DRIVING) for lane in scene.lanes]
    return np.bincount(parts, lengths).max() / sum(lengths)


def test_lanes_are_finely_sampled_and_meet_their_successors(town):
    for lane in town.lanes:
        steps = np.diff(stations(lane.centre))
        assert 0 < steps.min() <= steps.max() < 1.05
        for onward in (town.lanes[index] for index in lane.successors):
            assert onward.kind == lane.kind
            if lane.kind == LaneKind.DRIVING:
                assert np.linalg.norm(onward.centre[0] - lane.centre[-1]) < 0.05
                assert tangents(onward.centre)[0] @ tangents(lane.centre)[-1] > 0.9


def test_nearly_every_lane_leads_to_every_other(town):
    assert connected_share(town, changing_lanes=True) > 0.995


def test_a_car_on_a_lanes_centre_touches_no_edge(town):
    assert places_where_a_car_touches_an_edge(town).tolist() == []


def test_edges_are_loops_with_every_lane_on_their_left(town):
    assert all(np.array_equal(edge.points[0], edge.points[-1]) for edge in town.edges)
    middles = np.array([lane.centre[len(lane.centre) // 2] for lane in driving(town)])
    spokes = (segments(town.edges)[..., :2] @ [1, 1j]) - (middles @ [1, 1j])[:, None, None]
    windings = np.angle(spokes[..., 1] / spokes[..., 0]).sum(axis=1) / (2 * np.pi)
    assert set(np.round(windings)) <= {1, 2}  # twice on and under a bridge


def test_no_slivers(town):
    assert min(shapely.Polygon(edge.points).area for edge in town.edges) > 10


def test_stop_lines_lie_just_before_junctions(town):
    lines = town.signals + town.stop_signs
    assert len({line.lane for line in lines}) == len(lines)
    for line in lines:
        lane = town.lanes[line.lane]
        assert (lane.kind, lane.junction) == (LaneKind.DRIVING, None)
        assert -1e-6 < lane.length - line.station < 8
        assert all(town.lanes[index].junction is not None for index in lane.successors)


def test_paths_that_have_green_together_come_from_one_direction(town):
    headings = defaultdict(lambda: defaultdict(list))
    for signal in town.signals:
        headings[signal.junction][signal.phase].append(tangents(town.lanes[signal.lane].centre)[-1])
    for phases in headings.values():
        assert sorted(phases) == list(range(len(phases)))
        assert len(phases) > 1
        for together in phases.values():
            assert all(a @ b > 0.95 for a, b in combinations(together, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_town_needs_no_lane_changes_or_sharp_turns(seed):
    town = generated(seed)
    assert (town.name, town.format) == (f"town-{seed}", "generated")
    assert connected_share(town, changing_lanes=False) == pytest.approx(1)
    assert max(np.abs(curvatures(lane.centre)).max() for lane in driving(town)) < 1 / 5
    assert all(lane.speed_limit > 8 for lane in driving(town))


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_sidewalks_go_round_the_blocks_off_the_road(seed):
    town = generated(seed)
    kerbs = shapely.MultiLineString([edge.points for edge in town.edges])
    walks = [lane for lane in town.lanes if lane.kind == LaneKind.SIDEWALK]
    assert shapely.MultiLineString([walk.centre for walk in walks]).distance(kerbs) > 0.8
    for walk in walks:
        assert town.lanes[walk.successors[0]].centre[0] == pytest.approx(walk.centre[-1])


def test_generated_towns_are_repeatable_and_varied():
    towns = [generated(seed) for seed in SEEDS]
    assert generate_town(0).fingerprint == towns[0].fingerprint
    assert len({town.fingerprint for town in towns}) == len(towns)
    assert {signal.phase for town in towns for signal in town.signals} == {0, 1, 2, 3}
    assert 0 < sum(len(t.stop_signs) for t in towns) < sum(len(t.signals) for t in towns)
    assert any(lane.neighbours for town in towns for lane in town.lanes)
    assert all(town.crosswalks and town.markings for town in towns)


def test_the_usual_towns_stay_as_they_are():
    expected = ["70e0f00dd9c160d8", "e24e5466b1028f2e", "8b24b0deaa3dce11"]
    assert [generated(seed).fingerprint for seed in range(3)] == expected


def test_narrow_towns_have_tight_bends_and_junctions_of_many_kinds():
    arms, signed_shares = set(), set()
    for town in (generated(seed, narrow=True) for seed in NARROW.values()):
        assert connected_share(town, changing_lanes=False) == pytest.approx(1)
        streets = [lane for lane in driving(town) if lane.junction is None]
        radii = np.concatenate([1 / (np.abs(curvatures(x.centre)) + 1e-9) for x in streets])
        assert 5 < radii.min() < 12
        assert (radii < 40).mean() > 0.1
        assert max(lane.left_width.max() for lane in streets) <= 1.7
        signed, entries = {sign.lane for sign in town.stop_signs}, defaultdict(dict)
        for index, lane in enumerate(town.lanes):
            if (
                lane.junction is None
                and (at := town.lanes[lane.successors[0]].junction) is not None
            ):
                heading = np.angle(tangents(lane.centre)[-1] @ (1, 1j)).round(1)
                entries[at][heading] = index in signed
        arms |= {len(each) for each in entries.values()}
        signed_shares |= {np.mean([*each.values()]) for each in entries.values()}
    assert arms >= {3, 4, 5}
    assert signed_shares >= {0, 1 / 3, 1}


def test_town04_has_edges_on_and_under_its_bridge(data):
    edges = segments(read(data, "carla/Town04").edges)
    lines = shapely.linestrings(edges)
    first, second = shapely.STRtree(lines).query(lines, "crosses")
    heights = edges[..., 2].mean(axis=1)
    assert len(first) == 2 * 4
    assert np.abs(heights[first] - heights[second]).min() > 5


def test_carlas_sidewalks_go_round_the_blocks(data):
    walks = [lane for lane in read(data, "carla/Town01").lanes if lane.kind == LaneKind.SIDEWALK]
    assert {len(walk.successors) for walk in walks} == {1}


def test_other_exporters_roads_are_clear_of_edges(data):
    paths = [*data.glob("opendrive/esmini/*.xodr"), *data.glob("opendrive/other/*.xodr")]
    assert paths
    for path in paths:
        scene = read_opendrive(path.stem, path.read_bytes())
        assert places_where_a_car_touches_an_edge(scene).tolist() == [], path.name


@pytest.mark.parametrize("name", CARLA_TOWNS)
def test_agreement_with_carla(data, name):
    carla = pytest.importorskip("carla")
    content = (data / "opendrive" / f"{name}.xodr").read_bytes()
    oracle, root = carla.Map(name, content.decode()), parse_xml(content, "OpenDRIVE")
    network = Network(root)

    def index(waypoint):
        return network.indices.get((str(waypoint.road_id), waypoint.section_id, waypoint.lane_id))

    waypoints = defaultdict(list)
    for waypoint in oracle.generate_waypoints(0.5):
        place = waypoint.transform.location
        if not network.roads[str(waypoint.road_id)].sections[waypoint.section_id].is_negligible:
            waypoints[index(waypoint)].append([place.x, -place.y])
    centres = {i: shapely.LineString(lane.centre) for i, lane in enumerate(network.lanes)}
    deviation = max(
        shapely.distance(centres[i], shapely.points(places)).max()
        for i, places in waypoints.items()
    )
    print(f"{name}: {sum(map(len, waypoints.values()))} points, at most {deviation:.4f} m off")
    assert deviation < 0.05
    ours = {i for i, lane in enumerate(network.lanes) if lane.kind == LaneKind.DRIVING}
    assert all(network.lanes[i].length < 1 for i in ours - waypoints.keys())

    their_links = {(index(a), index(b)) for a, b in oracle.get_topology()}
    our_links = {(i, onward) for i in ours for onward in network.lanes[i].successors}
    assert {(a, b) for a, b in their_links if None not in (a, b) and a != b} <= our_links
    for a, b in our_links - their_links:
        assert {(a, None), (None, b)} & their_links, "only a section under 1 cm may lie between"
