import numpy as np
import pytest
import shapely

from hairpin.maps.scene import Light, Signal
from hairpin.sim.sensors.vector import traffic as layout

FAR = (500, 0)


def in_frame(pose, points):
    offsets = (np.array(points)[..., :2] - pose[:2]) @ (1, 1j) * np.exp(-1j * pose[2])
    return np.stack([offsets.real, offsets.imag], axis=-1)


def neighbours(vector):
    size = layout.NEIGHBOURS * layout.NEIGHBOUR_SIZE
    return vector[-layout.RAYS - size : -layout.RAYS].reshape(layout.NEIGHBOURS, -1)


def test_the_goal_lane_and_way_ahead_are_in_the_agents_frame(street, rig):
    pose = np.array([20, 1, 0.3])
    sim = street.sim(street.logged(street.agent(20, 1, 4, 0.3, goal=(50, -3))))
    vector = rig.look(sim).obs["vector"][0]
    goal = in_frame(pose, (50, -3))
    np.testing.assert_allclose(vector[layout.GOAL_AT :][:2], goal / np.hypot(*goal), atol=1e-3)
    lane = vector[layout.LANE_AT : layout.ROUTE_AT]
    assert all(np.isclose(lane, value).any() for value in (np.cos(0.3), np.sin(0.3)))
    reach = np.array(layout.LOOK_AHEAD)
    way = in_frame(pose, np.c_[20 + reach, 0 * reach]) / reach[:, None]
    np.testing.assert_allclose(vector[layout.ROUTE_AT : layout.STOP_AT], way.ravel(), atol=1e-4)


def test_a_light_shows_its_colour_until_it_is_passed(street, rig):
    def seen(light, x):
        road = street.road(signals=(Signal(0, 40, np.full(91, light)),))
        sim = street.sim(street.logged(street.agent(x, speed=5), on=road))
        return tuple(rig.look(sim).obs["vector"][0, layout.STOP_AT : layout.COEFFICIENTS_AT])

    assert len({seen(light, 20) for light in (Light.GREEN, Light.YELLOW, Light.RED)}) == 3
    assert seen(Light.RED, 30)[0] > seen(Light.RED, 20)[0]
    assert not any(seen(Light.RED, 39))


def test_rays_measure_the_room_that_shapely_finds(street, rig, shapes):
    places = [(20, 1, 0.3), (27, -1, 1.0), (13, 2, -0.2)]
    sim = street.sim(street.logged(*(street.agent(x, y, 0, h, goal=FAR) for x, y, h in places)))
    own, *others = (shapes.box(*place, 4, 2) for place in places)
    solid = shapely.union_all([*others, shapely.box(-50, -5, 600, 5).exterior])
    readings = rig.look(sim).obs["vector"][0, -layout.RAYS :]
    cos, sin = sim.sensors[0].directions
    for angle, reading in zip(np.arctan2(sin, cos) + 0.3, readings, strict=True):
        ray = shapely.LineString([(20, 1), (20 + 99 * np.cos(angle), 1 + 99 * np.sin(angle))])
        reach = shapely.Point(20, 1).distance(ray & solid) if ray.intersects(solid) else 99
        room, measured = reach - (ray & own).length, 2 / reading - 2
        assert measured == pytest.approx(room, abs=0.02) if reach < 20 else measured > 15


def test_a_car_on_a_collision_course_comes_before_nearer_ones(street, rig):
    parked = [street.agent(100 - 6 * i, 8) for i in range(layout.NEIGHBOURS + 2)]
    oncoming = street.agent(130, 0, 10, np.pi)
    sim = street.sim(street.logged(street.agent(100, speed=5), *parked, oncoming))
    rows = neighbours(rig.look(sim).obs["vector"][0])
    assert (rows[0, 0] > 0, rows[0, 1]) == (True, 0)
    assert (rows[1:, 1] > 0).all()


@pytest.mark.parametrize("sensor", ["vector", "points", "lidar"])
def test_nothing_is_seen_of_a_bridge_or_of_the_absent(street, rig, sensor):
    car, above = street.agent(0, speed=5), street.agent(10, z=7)
    road = street.road()
    bridged = road.replace(edges=(*road.edges, street.edge((10, -9), (10, 9), z=7)))
    scenes = street.logged(car), street.logged(car, above, street.agent(8, seen=[50]), on=bridged)
    alone, under = (rig.look(street.sim(x, options={"sensor": sensor})).obs for x in scenes)
    for key, rows in alone.items():
        np.testing.assert_allclose(np.sort(under[key], None), np.sort(rows, None), atol=1e-6)


@pytest.fixture(scope="module")
def crowded(street, town):
    def make(**points):
        options = {"sensor": "points", "points": points}
        return street.sim(town, options=options, spawn={"vehicles": 100, "speed": 1})

    return make


def test_points_has_at_least_1120_floats(crowded):
    assert sum(np.prod(box.shape) for box in crowded().observation_space.values()) >= 1120


def test_points_lists_the_nearest_agents_in_order(street, rig, crowded):
    sim = crowded(agents=5, range=40)
    everyone, counts = street.everyone(sim), set()
    for own, rows in zip(everyone, rig.look(sim).obs["agents"], strict=True):
        distances = np.hypot(*(everyone - own)[:, :2].T)
        near = everyone[[i for i in np.argsort(distances)[1:6] if distances[i] <= 40]]
        turns = near[:, 2] - own[2]
        scaled = near[:, 3:] / (10, 5, 20)
        expected = np.c_[in_frame(own, near) / 40, np.cos(turns), np.sin(turns), scaled]
        np.testing.assert_allclose(rows[: len(near)], expected, atol=1e-4)
        assert not rows[len(near) :].any()
        counts.add(len(near))
    assert min(counts) < max(counts) == 5


def test_points_covers_the_edges_in_range_and_nothing_else(rig, crowded, town):
    sim = crowded(roads=2000, range=40)
    edges = shapely.MultiLineString([edge.points for edge in town.edges])
    for pose, rows in zip(sim.poses()[:8], rig.look(sim).obs["roads"], strict=False):
        pieces = rows[rows[:, 6] > 0]
        middles, halves = pieces[:, :2] * 40, pieces[:, 2:4] * pieces[:, 4:5] * 5
        seen = shapely.multilinestrings(np.stack([middles - halves, middles + halves], axis=1))
        true = shapely.transform(edges, lambda points, pose=pose: in_frame(pose, points))
        assert true.buffer(0.2).contains(seen)
        assert seen.buffer(0.2).contains(true & shapely.Point(0, 0).buffer(34))


@pytest.mark.parametrize(("count", "reach"), [(16, 40), (5, 40), (2, 4), (16, 11)])
def test_fewer_points_are_the_first_of_all_while_cars_drive_on(rig, crowded, count, reach):
    few, everything = (crowded(roads=x, agents=min(x, 256), range=reach) for x in (count, 1001))
    pilot = rig.pilot(few, "idm")
    for _ in range(15):
        step = few.step(pilot())
        whole = everything.restore(few.snapshot()).obs
        everything.sensors[0].lists.heads["cell"] = -1  # it remembers nothing
        for key in "agents", "roads":
            assert np.array_equal(step.obs[key][step.active], whole[key][step.active, :count])
    assert step.obs["roads"][step.active, -1].any()


def test_points_forgets_pieces_that_a_move_within_a_cell_puts_out_of_range(rig, crowded):
    sim, rng = crowded(roads=64, range=30), np.random.default_rng(0)
    sensor, bodies = sim.sensors[0], sim.task.bodies
    rig.look(sim)
    assert sensor.lists.heads["sure"].max() >= 16
    for _ in range(30):
        for axis, most in ("x", 3), ("y", 3), ("z", 1):
            bodies[axis] += rng.uniform(-most, most, bodies.shape)
        step = sim.restore(sim.snapshot())
        remembered = step.obs["roads"][step.active]
        assert np.hypot(*remembered.T[:2]).max() <= 1 + 1e-6
        heights = bodies["z"][:, : sim.task.slots].ravel()[step.active]
        assert not remembered[np.abs(heights) > 3].any()
        sensor.lists.heads["cell"] = -1
        assert np.array_equal(sim.restore(sim.snapshot()).obs["roads"][step.active], remembered)
