import numpy as np
import pytest
import shapely

from hairpin import load_scenes
from hairpin.maps.scene import AgentKind, Cone, Crosswalk, Light, Signal, StopSign
from hairpin.sim.sensors.surfaces import road_surfaces, zebra

CAMERA = {"sensor": "camera"}


def paved(scene):
    corners = np.concatenate([patch.corners for patch in road_surfaces(scene)])
    return shapely.union_all(shapely.make_valid(shapely.polygons(corners)), grid_size=1e-3)


def between_edges(scene):
    loops = [shapely.LinearRing(edge.points) for edge in scene.edges]
    outer, islands = (
        shapely.union_all([shapely.Polygon(loop) for loop in loops if loop.is_ccw == ccw])
        for ccw in (True, False)
    )
    return outer - islands


def assert_paved_between_edges(scene):
    road, found = between_edges(scene), paved(scene)
    assert (road.buffer(-0.15) - found).area < 0.001 * road.area
    assert (found - road.buffer(0.3)).area < 0.001 * road.area


def test_a_town_is_paved_from_edge_to_edge(town):
    assert_paved_between_edges(town)


def test_a_carla_town_is_paved_from_edge_to_edge(data):
    assert_paved_between_edges(load_scenes(data / "opendrive" / "carla" / "Town02.xodr")[0])


def test_the_road_surface_has_no_crack_where_edges_meet_and_ignores_a_bridge(street):
    angles = np.linspace(0, 2 * np.pi, 97)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    island = [street.edge(*(4 * circle[::-1])[start : start + 25]) for start in range(0, 96, 24)]
    bridge = street.edge((-20, 7), (20, 7), z=7), street.edge((20, 8), (-20, 8), z=7)
    lane = street.lane((0, -10), (1, -10))
    scene = street.road(lanes=(lane,), edges=(street.edge(*16 * circle), *island, *bridge))
    ring = shapely.Point(0, 0).buffer(15.8) - shapely.Point(0, 0).buffer(4.1)
    assert (ring - paved(scene)).area < 0.05
    assert not paved(scene).intersects(shapely.Point(0, 0).buffer(3.8))


def test_an_edge_that_doubles_back_or_has_no_length_paves_nothing(street):
    specks = street.edge((9, 9), (9.3, 9), (9, 9)), street.edge((20, 9), (20, 9))
    assert paved(street.road(edges=specks)).area == pytest.approx(600 * 3.5)


def test_stripes_cover_half_of_a_crossing():
    outline = np.array([(0, 0), (12, 5), (11, 9), (-1, 4.0)])
    stripes = shapely.union_all(shapely.polygons(zebra(Crosswalk(outline))))
    assert shapely.Polygon(outline).buffer(1e-6).contains(stripes)
    assert stripes.area / shapely.Polygon(outline).area == pytest.approx(0.5, abs=0.03)


def frame(street, rig, *others, heading=0.0, x=20, **parts):
    own = street.agent(x, speed=5, heading=heading)
    sim = street.sim(street.logged(own, *others, on=street.road(**parts)), options=CAMERA)
    return rig.look(sim).obs["camera"][0].astype(int)


@pytest.mark.parametrize("x", [10, 37.5])
@pytest.mark.parametrize(
    ("light", "bright"),
    [(Light.RED, (1, 0, 0)), (Light.YELLOW, (1, 1, 0)), (Light.GREEN, (0, 1, 0))],
)
def test_the_camera_sees_a_lamp_from_afar_and_from_the_line(street, rig, x, light, bright):
    signals = (Signal(0, 40, np.full(91, light)),)
    sky = frame(street, rig, x=x, signals=signals)[:43]
    lamps = sky[(sky.max(axis=2) > 190) & (sky[..., 2] < 110)]
    assert len(lamps)
    assert ((lamps > 150) == bright).all()
    from_behind = frame(street, rig, x=70, heading=np.pi, signals=signals)
    np.testing.assert_array_equal(from_behind[:43], frame(street, rig, x=70, heading=np.pi)[:43])


def test_the_camera_sees_a_stop_sign_on_the_right(street, rig):
    image = frame(street, rig, stop_signs=(StopSign(0, 32),))
    _, columns = np.nonzero((image[..., 0] > 180) & (image[..., 1] < 60))
    assert columns.mean() == pytest.approx(79.5 + 77.7 * 2.25 / 12, abs=2)


def test_each_kind_of_road_user_has_a_look_of_its_own(street, rig):
    others = [street.agent(27, kind=kind, size=(1.8, 0.8, 1.8), heading=1) for kind in AgentKind]
    frames = [frame(street, rig), *(frame(street, rig, other) for other in others)]
    for index, one in enumerate(frames):
        for two in frames[:index]:
            assert (one != two).any(axis=2).sum() > 30
    np.testing.assert_array_equal(frame(street, rig, street.agent(27, z=7)), frames[0])


def test_lidar_meets_road_edges_and_pedestrians(street, rig):
    walker = street.agent(30, 1, kind=AgentKind.PEDESTRIAN, size=(1, 1, 2))
    lidar = {"rays": 4, "field_of_view": 2 * np.pi, "range": 40}
    scene = street.logged(street.agent(20, 1, speed=5), walker)
    sim = street.sim(scene, options={"sensor": "lidar", "lidar": lidar})
    np.testing.assert_allclose(rig.look(sim).obs["lidar"][0] * 40, [40, 6, 9.5, 4], atol=1e-3)


def test_points_on_a_track_has_cars_edges_and_cones(rig):
    sim = rig.sim(rig.straight(cones=[Cone(110, 2)]), sensor="points", race={"cars": 2})
    rig.put(sim, 120, -3, agent=1)
    obs = rig.put(sim, 100, 0).obs
    np.testing.assert_allclose(obs["agents"][0, 0, :2] * 50, (20, -3), atol=1e-3)
    assert not obs["agents"][0, 1:].any()
    edges = obs["roads"][0][obs["roads"][0, :, 6] > 0]
    assert set(np.rint(edges[:, 1] * 50).tolist()) == {-9, -6, 2, 6, 9}
