import numpy as np
import pytest
import shapely

from hairpin.errors import InputError
from hairpin.maps.scene import AgentKind, LaneKind
from hairpin.sim.sensors.vector.traffic import GOAL_AT


def goals(sim):
    drivers, origin = sim.task.state.drivers[:, 0], sim.task.map_tables.origins[0]
    return np.column_stack([drivers["goal_x"], drivers["goal_y"]]) + origin


@pytest.fixture(scope="module")
def fork(street):
    """100 m along +x, and then either straight on or to the left."""
    lanes = [(0, 0), (100, 0)], [(100, 0), (400, 0)], [(100, 0), (100, 300)]
    first, *rest = lanes
    made = street.lane(*first, successors=(1, 2)), *(street.lane(*points) for points in rest)
    return street.road(lanes=made, edges=())


def test_places_are_in_proportion_to_length_not_to_points(street):
    dense = street.lane(*[(x, 0) for x in np.linspace(0, 100, 200)])
    road = street.road(lanes=(dense, street.lane((300, 9), (0, 9))), edges=())
    spawn = {"vehicles": 1, "goal_distance": 0.1}
    x, y, heading = street.sim(road, options={"worlds": 2000}, spawn=spawn).poses().T
    assert (y > 4).mean() == pytest.approx(0.75, abs=0.03)
    assert np.histogram(x[y > 4], 3, (0, 300))[0].tolist() == pytest.approx([500] * 3, abs=70)
    np.testing.assert_allclose(np.cos(heading), np.where(y > 4, -1, 1), atol=1e-5)


def test_a_full_town_is_free_of_overlap_with_each_kind_on_its_lanes(street, shapes, town):
    spawn = {"vehicles": 200, "cyclists": 16, "pedestrians": 40, "length": (3, 5), "speed": 0.2}
    sim = street.sim(town, control="agents", spawn=spawn)
    rows, kinds = street.everyone(sim), sim.task.bodies["kind"][0]
    assert np.bincount(kinds).tolist() == [200, 40, 16]
    boxes = np.array([shapes.box(*row[:5]) for row in rows])
    assert shapely.intersects(boxes[:, None], boxes).sum() == 256
    vehicles, walkers = kinds == AgentKind.VEHICLE, kinds == AgentKind.PEDESTRIAN
    edges = shapely.MultiLineString([edge.points for edge in town.edges])
    assert not shapely.intersects(edges, boxes[vehicles]).any()
    for chosen, kind in [(vehicles, LaneKind.DRIVING), (walkers, LaneKind.SIDEWALK)]:
        lanes = shapely.MultiLineString([lane.centre for lane in town.lanes if lane.kind == kind])
        assert shapely.distance(lanes, shapely.points(rows[chosen, :2])).max() < 0.1
    assert (rows[vehicles, 3].min(), rows[vehicles, 3].max()) == pytest.approx((3, 5), abs=0.1)


def test_the_number_of_agents_is_drawn_and_limited_by_the_room(street, rig):
    sim = street.sim(street.road(), options={"worlds": 50}, spawn={"vehicles": (2, 5)})
    assert set(rig.look(sim).active.reshape(50, 5).sum(axis=1)) == {2, 3, 4, 5}
    tight = street.sim(street.road(40), spawn={"vehicles": 30, "goal_distance": 5, "length": 4})
    assert 3 <= rig.look(tight).active.sum() <= 8
    with pytest.raises(InputError, match="no room"):
        street.sim(street.road(20), spawn={"vehicles": 1, "goal_distance": 50})


def test_goals_lie_within_the_distances_along_the_lanes(street, fork):
    spawn = {"vehicles": 1, "goal_distance": (40, 120)}
    sim = street.sim(fork, options={"worlds": 1000}, spawn=spawn, at_goal="new_goal")
    starts, ends = sim.poses()[:, :2], goals(sim)
    assert (ends - starts > -1e-3).all()
    along = (ends - starts).sum(axis=1)
    assert (along.min(), along.max()) == pytest.approx((40, 120), abs=1)
    forked = (starts[:, 0] < 99) & (ends.sum(axis=1) > 101)
    assert (ends[forked, 1] > 0.5).mean() == pytest.approx(0.5, abs=0.15)


def test_every_reset_and_respawn_draws_a_place_and_a_goal_from_there(street):
    spawn = {"vehicles": 1, "goal_distance": 30}
    sim = street.sim(street.road(), spawn=spawn, on_offroad="respawn", ticks=200)
    places = []
    for _ in range(3):
        sim.reset()
        for _ in range(3):
            places.append(sim.poses()[0, 0])
            assert goals(sim)[0].tolist() == pytest.approx([places[-1] + 30, 0], abs=1e-3)
            while not sim.step([[0.5, 1]]).events["offroad"][0]:
                pass
            assert street.everyone(sim)[0, [1, 2, 5]].tolist() == [0, 0, 0]
    assert len(set(places)) == 9


def test_the_uncontrolled_are_driven_by_idm(street, rig):
    sim = street.sim(street.road(), control="recorder", spawn={"vehicles": 6})
    rig.drive(sim, (0, 0), 20)
    assert sim.num_agents == 1
    assert np.median(street.everyone(sim)[1:, 5]) > 3


@pytest.fixture(scope="module")
def busy(street, town):
    def make(**options):
        rules = {"on_collision": "respawn", "on_offroad": "respawn", "at_goal": "new_goal"}
        logged = street.logged(street.agent(0, speed=9), street.agent(20, speed=2), steps=20)
        spawn = {"vehicles": (4, 12), "pedestrians": 2, "speed": 1}
        rewards = {"collision": (-2, -1), "progress": (0, 1), "steering_gain": (0.5, 1)}
        return street.sim([town, logged], rewards, options, ticks=25, spawn=spawn, **rules)

    return make


def history(sim, step, agents, steps=60):
    """What the first `agents` see and earn, when their actions follow from what they see."""
    rows = []
    for _ in range(steps):
        step = sim.step(np.sin(40 * step.obs["vector"].sum(axis=1))[:, None] * [1, 0] + [0, 0.5])
        seen = np.where(step.active[:, None], step.obs["vector"], 0)
        rows.append(np.column_stack([seen, step.reward, step.ended])[:agents])
    return np.array(rows)


def test_episodes_do_not_depend_on_threads_or_other_worlds(busy):
    few, many = busy(worlds=3), busy(worlds=24, threads=2)
    expected = history(few, few.reset(5), few.num_agents)
    np.testing.assert_array_equal(history(many, many.reset(5), few.num_agents), expected)
    assert not np.array_equal(history(few, few.reset(6), few.num_agents), expected)


def test_a_snapshot_carries_on_exactly_in_another_simulator(busy):
    sim, other = busy(worlds=4), busy(worlds=4, seed=9)
    history(sim, sim.reset(), 1, steps=12)
    saved = sim.snapshot()
    expected = history(sim, sim.restore(saved), sim.num_agents)
    np.testing.assert_array_equal(history(other, other.restore(saved), sim.num_agents), expected)


def test_in_a_goalless_episode_nobody_sees_earns_or_reaches_a_goal(street):
    scene, rewards = (
        street.logged(street.agent(0, speed=5, goal=(10, 0))),
        {"goal": 1, "progress": 1},
    )
    sim = street.sim(scene, rewards, {"worlds": 200}, variety={"goalless_share": 0.3})
    is_goalless = ~sim.reset().obs["vector"][:, GOAL_AT : GOAL_AT + 5].any(axis=1)
    assert is_goalless.mean() == pytest.approx(0.3, abs=0.1)
    for _ in range(89):
        step = sim.step(np.zeros((200, 2)))
        assert not (step.reward + step.ended)[is_goalless].any()
    step = sim.step(np.zeros((200, 2)))
    assert step.terminated[is_goalless].all()
    assert not step.measured["success"][is_goalless].any()


@pytest.mark.parametrize("hides", [False, True])
def test_a_goal_that_is_reached_can_be_hidden(street, hides):
    scene = street.logged(street.agent(0, speed=5, goal=(10, 0)))
    sim = street.sim(scene, at_goal="continue", hide_reached_goal=hides)
    ahead = [sim.step(np.zeros((1, 2))).obs["vector"][0, GOAL_AT] for _ in range(30)]
    assert (ahead[10], ahead[-1]) == pytest.approx((1, 0 if hides else -1), abs=0.01)
