import numpy as np
import pytest
import shapely

from hairpin.maps.scene import AgentKind, Light, Signal, StopSign

FAR = (500, 0)


@pytest.mark.parametrize(
    ("at_goal", "steps", "left_at"), [("leave", 20, []), ("stop", 20, [20]), ("continue", 90, None)]
)
def test_a_goal_counts_once_whatever_follows(street, rig, at_goal, steps, left_at):
    scene = street.logged(street.agent(0, speed=10, goal=(21.5, 0)), street.agent(200, goal=FAR))
    sim = street.sim(scene, {"goal": 1}, at_goal=at_goal)
    drive = rig.drive(sim, street.AS_LOGGED)
    assert (len(drive["goal"]), drive["goal"].sum(), drive["reward"].sum()) == (steps, 1, 1)
    assert (drive["success"].sum(), drive["terminated"][-1]) == (1, True)
    if left_at is not None:
        step = sim.step([[0, 1], [0, 0]])
        assert (step.active[0], step.reward[0], step.events["goal"][0]) == (False, 0, False)
        assert street.everyone(sim)[:-1, 0].tolist() == pytest.approx(left_at)


def test_new_goals_keep_coming_until_the_episode_is_truncated(street, rig):
    spawn = {"goal_distance": 22}
    scene = street.logged(street.agent(0, speed=10, goal=(21.5, 0)))
    drive = rig.drive(street.sim(scene, at_goal="new_goal", spawn=spawn), street.AS_LOGGED)
    assert np.diff(np.flatnonzero(drive["goal"])).tolist() == pytest.approx([20, 20, 20], abs=1)
    assert (drive["truncated"][-1], drive["terminated"].any(), "success" in drive) == (1, 0, 0)


def test_a_goal_is_not_skipped_at_speed(street, rig):
    scene = street.logged(street.agent(0, speed=100, goal=(15, 1.9)))
    assert rig.drive(street.sim(scene), street.AS_LOGGED)["success"].tolist() == [False, True]


@pytest.fixture(params=["collision", "offroad"])
def mishap(request, street):
    """An event, and a scene in which the first agent has it in step 17."""
    bystander = street.agent(200, goal=FAR)
    if request.param == "collision":
        return "collision", street.logged(street.agent(0, speed=10), bystander, street.agent(20.5))
    road = street.road(edges=(street.edge((18.5, -5), (18.5, 5)),))
    return "offroad", street.logged(street.agent(0, speed=10), bystander, on=road)


@pytest.mark.parametrize(("response", "left_at"), [("remove", []), ("stop", [17])])
def test_contact_can_end_the_episode(street, rig, mishap, response, left_at):
    event, scene = mishap
    sim = street.sim(scene, **{f"on_{event}": response})
    drive = rig.drive(sim, street.AS_LOGGED)
    assert drive[event].tolist() == drive["terminated"].tolist() == [False] * 16 + [True]
    assert drive["hit"][-1] == {"collision": "car", "offroad": "edge"}[event]
    sim.step([[0, 1], [0, 0]])
    assert [x for x in street.everyone(sim)[:, 0] if x < 20] == pytest.approx(left_at)


def test_ignored_contact_is_one_event_and_forfeits_success(street, rig, mishap):
    event, scene = mishap
    drive = rig.drive(street.sim(scene, {event: -3}, **{f"on_{event}": "ignore"}), street.AS_LOGGED)
    assert (drive[event].sum(), drive["goal"][-1], drive["success"].any()) == (1, True, False)
    # Off the road, it stays so long after its box has cleared the edge.
    charged = 8 if event == "collision" else len(drive["reward"]) - 16
    assert np.count_nonzero(drive["reward"]) == charged
    assert drive["reward"][16] <= -3


def test_a_logged_agent_respawns_as_it_began_and_is_no_ghost(street, rig, mishap):
    event, scene = mishap
    sim = street.sim(scene, **{f"on_{event}": "respawn"})
    assert rig.drive(sim, (0, 0), 17)[event][-1]
    assert street.everyone(sim)[0].tolist() == [0, 0, 0, 4, 2, 10]
    assert rig.drive(sim, (0, 0), 17)[event][-1]


def test_a_respawn_does_not_forgive_the_contact(street, rig):
    blocker = street.agent(10.5, seen=slice(10))
    scene = street.logged(street.agent(0, speed=10, goal=(30, 0)), blocker)
    drive = rig.drive(street.sim(scene, on_collision="respawn"), (0, 0))
    assert (drive["collision"].sum(), drive["goal"][-1], drive["success"][-1]) == (1, True, False)


def test_both_parties_collide_but_one_struck_from_behind_is_not_at_fault(street):
    sim = street.sim(street.logged(street.agent(0, speed=20), street.agent(5, speed=5)))
    events = sim.step(np.zeros((2, 2))).events
    assert (events["collision"].tolist(), events["at_fault"].tolist()) == ([1, 1], [1, 0])


@pytest.mark.parametrize("start", np.arange(0, 12, 2.0))
def test_no_speed_skips_through_a_pedestrian_or_an_edge(street, rig, start):
    car = street.agent(start, speed=120, goal=FAR)
    walker = street.agent(30, kind=AgentKind.PEDESTRIAN, size=(0.4, 0.4, 2))
    wall = street.road(edges=(street.edge((30, -5), (30, 5)),))
    for scene, hit in [
        (street.logged(car, walker), "pedestrian"),
        (street.logged(car, on=wall), "edge"),
    ]:
        assert rig.drive(street.sim(scene), (0, 0))["hit"][-1] == hit


def test_a_car_that_starts_wholly_outside_is_off_the_road(street, rig):
    for y, outside in [(-20, True), (20, True), (3, False)]:
        drive = rig.drive(street.sim(street.logged(street.agent(0, y, 5))), street.AS_LOGGED)
        assert drive["offroad"].sum() == outside


@pytest.mark.parametrize(("z", "meets"), [(6.0, False), (0.0, True)])
def test_a_bridge_and_its_traffic_do_not_touch_the_road_below(street, rig, z, meets):
    car = street.agent(0, speed=10)
    bridge = street.road(edges=(street.edge((40, -50), (40, 50), z=z),))
    for scene in (street.logged(car, on=bridge), street.logged(car, street.agent(40, z=z))):
        assert rig.drive(street.sim(scene), street.AS_LOGGED)["success"][-1] != meets


@pytest.mark.parametrize("light", list(Light))
def test_only_a_line_crossed_on_red_counts(street, rig, light):
    states = np.full(91, Light.GREEN if light == Light.RED else Light.RED)
    states[29] = light  # when the front reaches the line
    road = street.road(signals=(Signal(0, 30.5, states),))
    for start_step in (0, 10):
        sim = street.sim(street.logged(street.agent(0, speed=10), on=road), start_step=start_step)
        assert rig.drive(sim, street.AS_LOGGED)["red_light"].sum() == (light == Light.RED)


def test_a_line_does_not_apply_beside_it_or_against_it(street, rig):
    road = street.road(signals=(Signal(0, 30, np.full(91, Light.RED)),))
    for agent in (street.agent(0, 3.5, 10), street.agent(60, 0, 10, np.pi)):
        drive = rig.drive(street.sim(street.logged(agent, on=road)), street.AS_LOGGED)
        assert not drive["red_light"].any()


@pytest.mark.parametrize(("rest_at", "runs"), [(25, 0), (10, 1), (None, 1)])
def test_a_stop_counts_for_the_signs_of_all_lanes_that_fork_there(street, rig, rest_at, runs):
    lanes = street.lane((30, 0), (99, 0)), street.lane((30, 0), (35, 0), (45, 20))
    road = street.road(lanes=lanes, stop_signs=(StopSign(0, 0), StopSign(1, 0)))
    sim = street.sim(
        street.logged(street.agent(rest_at or 25, speed=0 if rest_at else 1, goal=FAR), on=road)
    )
    sim.step([[0, 0]])
    assert rig.drive(sim, (0, 1), 50)["stop_sign"].sum() == runs


def test_contacts_agree_with_shapely(street, shapes):
    rng, counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(8):
        places = rng.uniform((0, -8, -np.pi, 1, 0.5), (150, 8, np.pi, 9, 2.5), (60, 5))
        agents = [street.agent(x, y, 0, h, size=(a, b, 2), goal=FAR) for x, y, h, a, b in places]
        scene = street.logged(*agents, steps=3)
        events = street.sim(scene).step(np.zeros((60, 2))).events
        boxes = np.array([shapes.box(*place) for place in places])
        collides = shapely.intersects(boxes[:, None], boxes).sum(axis=1) > 1
        on_road = shapely.contains(shapely.box(-50, -5, 600, 5), boxes)
        np.testing.assert_array_equal(events["collision"], collides)
        np.testing.assert_array_equal(events["offroad"], ~on_road)
        counts += collides.sum(), on_road.sum()
    assert counts.min() > 100


def test_moving_traffic_collides_when_shapely_says_so(street, shapes, town):
    rules = {"on_collision": "ignore", "on_offroad": "ignore", "at_goal": "continue"}
    sim = street.sim(town, {"collision": -1}, spawn={"vehicles": 128, "speed": 0.5}, **rules)
    actions, contacts = np.random.default_rng(0).uniform((-1, 0), (1, 0.2), (128, 2)), 0
    for _ in range(4):
        for _ in range(10):
            touching = sim.step(actions).reward < 0
        boxes = np.array([shapes.box(*row[:5]) for row in street.everyone(sim)])
        gaps = shapely.distance(boxes[:, None], boxes) + 99 * np.eye(128)
        assert touching[gaps.min(axis=1) == 0].all()
        assert (gaps.min(axis=1)[touching] < 2).all()  # it may have been earlier in the tick
        contacts += touching.sum()
    assert contacts > 5


def test_discrete_actions_are_a_grid_of_the_continuous_ones(street, rig):
    scene = street.logged(street.agent(0, speed=10))
    grid = street.sim(scene, options={"worlds": 15}, discrete=(5, 3))
    free = street.sim(scene, options={"worlds": 15})
    grid.step(np.arange(15))
    free.step([(s, t) for t in (-1, 0, 1) for s in (-1, -0.5, 0, 0.5, 1)])
    np.testing.assert_array_equal(grid.poses(), free.poses())


@pytest.mark.parametrize("options", [{}, {"discrete": (3, 3)}, {"dynamics": "jerk"}])
def test_the_stationary_driver_stops_and_does_not_reverse(street, rig, options):
    sim = street.sim(street.logged(street.agent(0, speed=5)), **options)
    x = rig.drive(sim, rig.pilot(sim, "stationary"), 40)["pose"][:, 0]
    assert x[-1] == x[20] == x.max() < 4


def test_jerk_actions_change_the_accelerations(street, rig):
    sim = street.sim(street.logged(street.agent(0, speed=10)), dynamics="jerk")
    body = sim.task.bodies[0, 0]
    rig.drive(sim, (0, 0.5), 5)  # half of 4 m/s³ for half a second
    assert (body["acceleration"], body["speed"]) == pytest.approx((1, 10.3), abs=1e-3)
    rig.drive(sim, (0.5, 0), 5)
    assert (body["acceleration"], body["lateral_acceleration"]) == pytest.approx((1, 1), rel=0.1)


def test_a_repeated_action_is_that_many_single_steps(street, rig):
    scene, rewards = street.logged(street.agent(0, speed=10)), {"progress": 1, "time": -1}
    once, thrice = (
        rig.drive(street.sim(scene, rewards, {"action_repeat": repeat}), (0.05, 0.5))
        for repeat in (1, 3)
    )
    assert len(thrice["reward"]) == -(-len(once["reward"]) // 3)
    assert thrice["reward"].sum() == pytest.approx(once["reward"].sum(), rel=1e-5)
    for name in ("offroad", "seconds", "distance", "ade"):
        assert thrice[name][-1] == once[name][-1] > 0
