import numpy as np
import pytest

import hairpin
from hairpin.errors import InputError
from hairpin.maps.scene import AgentKind, Scene


@pytest.fixture(scope="module")
def agents(street):
    """Each kind of agent, 50 m apart, with the recording car last."""
    return street.logged(
        street.agent(0, speed=5),
        street.agent(50),  # parked
        street.agent(100, speed=5, expert=True),
        street.agent(150, 3, speed=1, kind=AgentKind.PEDESTRIAN, size=(1, 1, 2)),
        street.agent(200, speed=4, kind=AgentKind.CYCLIST, size=(2, 1, 2)),
        street.agent(250, speed=5, seen=slice(10, 30)),
        street.agent(300, speed=0.2),  # ends within 2 m
        street.agent(350, speed=5),
        recorder=7,
    )


@pytest.mark.parametrize(
    ("options", "controlled"),
    [
        ({}, [0, 350]),
        ({"control": "agents"}, [0, 150, 200, 350]),
        ({"control": "recorder"}, [350]),
        ({"control": "everyone"}, [0, 50, 100, 150, 200, 300, 350]),
        ({"most_controlled": 1}, [0]),
        ({"start_step": 10}, [5, 255, 355]),
    ],
)
def test_control_modes_choose_the_agents(street, rig, agents, options, controlled):
    sim = street.sim(agents, **options)
    assert rig.look(sim).active.all()
    assert sim.poses()[:, 0].tolist() == pytest.approx(controlled)


def test_everyone_else_replays_at_full_size_wherever_the_recorder_is_listed(street, agents):
    sim, log = street.sim(agents, control="recorder"), agents.log
    for step in range(1, 40):
        sim.step([[0, 0]])
        seen = np.flatnonzero(log.valid[:-1, step])
        others = street.everyone(sim)[1:]
        np.testing.assert_allclose(others[:, :2], log.positions[seen, step, :2], atol=1e-3)
        np.testing.assert_array_equal(others[:, 3:5], log.sizes[seen, :2])


def test_beyond_256_agents_the_rest_replay_and_the_recorder_is_kept(street):
    agents = [street.agent(10 * i, speed=5) for i in range(300)]
    scene = street.logged(*agents, steps=11, recorder=299)
    sim = street.sim(scene)
    sim.step(np.zeros((256, 2)))
    np.testing.assert_allclose(street.everyone(sim)[:, 0], 10 * np.arange(300) + 0.5, atol=0.01)
    assert street.sim(scene, control="recorder").poses()[0, 0] == 2990


@pytest.mark.parametrize("repeat", [1, 4])
def test_displacement_errors_run_over_the_whole_valid_log(street, rig, repeat):
    seen = np.r_[0:40, 50:80]
    scene = street.logged(street.agent(0, speed=10, seen=seen, goal=(21.5, 0)))
    drive = rig.drive(street.sim(scene, options={"action_repeat": repeat}), street.AS_LOGGED)
    assert (drive["success"][-1], drive["seconds"][-1]) == (True, pytest.approx(2))
    errors = np.maximum(seen[1:] - 20, 0)  # it left at x = 20, and the human went on
    assert drive["ade"][-1] == pytest.approx(errors.mean(), rel=1e-4)
    assert drive["fde"][-1] == pytest.approx(59, rel=1e-4)


def test_an_agent_that_follows_its_log_passes_through_a_gap_in_it(street, rig):
    scene = street.logged(street.agent(0.5, speed=10, seen=np.r_[0:10, 20:91]))
    drive = rig.drive(street.sim(scene, {"comfort": -1}), rig.pilot(street.sim(scene), "log"))
    assert drive["success"][-1]
    assert drive["reward"].sum() == 0


@pytest.mark.parametrize(
    ("steps", "start", "ticks"), [(1, 0, 1), (2, 0, 1), (11, 0, 10), (11, 9, 1)]
)
def test_an_episode_lasts_to_the_end_of_even_the_shortest_log(street, rig, steps, start, ticks):
    scene = street.logged(street.agent(0, goal=(90, 0)), street.agent(20, speed=5), steps=steps)
    for others in ("log", "idm"):
        sim = street.sim(scene, start_step=start, control="recorder", others=others)
        drive = rig.drive(sim, (0, 0))
        assert drive["terminated"].tolist() == [False] * (ticks - 1) + [True]
        assert not drive["success"].any()


def test_those_in_a_log_of_one_step_stay_where_they_are(street):
    waiting = street.agent(0, goal=(90, 0))
    scenes = [street.logged(waiting, street.agent(x), steps=1) for x in (20, 1)]
    sim = street.sim(scenes, control="recorder")
    sim.reset(scenes=[0])
    assert not sim.step([[0, 0]]).events["collision"].any(), "with the next scene's agent"


@pytest.mark.parametrize("control", ["vehicles", "recorder"])
def test_a_start_past_the_end_of_the_log_finds_nobody(street, rig, control):
    short, long = (street.logged(street.agent(0, speed=30), steps=steps) for steps in (11, 91))
    with pytest.raises(InputError, match="agent to control at step 10"):
        street.sim(short, start_step=10, control=control)
    sim = street.sim([short, long], options={"worlds": 2}, start_step=10, control=control)
    assert sim.reset(scenes=[0, 1]).active.tolist() == [False, True]


def test_scenes_with_nobody_to_control_are_passed_over(street):
    empty, busy = street.logged(street.agent(0)), street.logged(street.agent(9, speed=9), steps=5)
    sim = street.sim([empty] * 9 + [busy], options={"worlds": 8})
    for _ in range(10):
        assert sim.step(np.zeros((8, 2))).active.all()
    with pytest.raises(InputError, match="None of the 2 scenes"):
        street.sim([empty, empty])


@pytest.mark.parametrize("sensor", ["vector", "points", "lidar", "camera"])
def test_odd_scenes_run_side_by_side(street, rig, tracks, sensor):
    agents = street.agent(0, speed=8), street.agent(30, 2, speed=3, expert=True)
    scenes = [
        street.logged(*agents, on=Scene("bare", "test", ())),
        street.logged(*agents, on=street.road(edges=()), steps=11),
        street.logged(*agents, on=street.road(lanes=()), steps=1),
        street.logged(street.agent(0)),
        street.road(length=3),
        street.road(),
        tracks[0],
    ]
    options = {"worlds": 7, "sensor": sensor, "action_repeat": 3, "camera": {"height": 40}}
    rules = {"on_offroad": "respawn", "on_collision": "respawn", "at_goal": "new_goal"}
    spawn = {"vehicles": 3, "cyclists": 1, "pedestrians": 1}
    sim = street.sim(scenes, options=options, others="idm", spawn=spawn, ticks=30, **rules)
    step = sim.reset(scenes=range(7))
    assert step.active.reshape(7, -1).sum(axis=1).tolist() == [1, 1, 0, 0, 0, 3, 3]
    assert "ade" not in step.totals
    for actions in np.random.default_rng(0).uniform(-1, 1, (40, sim.num_agents, 2)):
        step = sim.step(actions)
        for agent in np.flatnonzero(step.active)[:4]:
            assert {key: rows[agent] for key, rows in step.obs.items()} in sim.observation_space


def test_variety_changes_starts_within_its_bounds(street):
    scene = street.logged(street.agent(0, speed=10))
    sim = street.sim(scene, options={"worlds": 200}, variety={"latest_start": 4, "nudge": 1})
    assert set(sim.poses()[:, 0].round()) == {0, 1, 2, 3, 4}
    speeds = sim.task.bodies["speed"]
    assert (speeds.min(), speeds.max()) == pytest.approx((7, 13), abs=0.2)

    sim = street.sim(
        scene, None, {"worlds": 200}, variety={"spawned_share": 0.3}, most_controlled=1
    )
    assert (sim.poses()[:, 0] != 0).mean() == pytest.approx(0.3, abs=0.1)


def test_mixed_episodes_leave_some_of_the_controlled_to_their_logs(street):
    scene = street.logged(*(street.agent(40 * place, speed=5) for place in range(10)))
    sim = street.sim(scene, options={"worlds": 400}, variety={"mixed_share": 0.4})
    driven = sim.reset().active.reshape(400, 10).sum(axis=1)
    assert (driven < 10).mean() == pytest.approx(0.4, abs=0.08)
    assert driven[driven < 10].mean() == pytest.approx(5, abs=0.5)
    sim.step(np.tile([0.0, -0.8], (sim.num_agents, 1)))
    speeds = street.everyone(sim, world := int(driven.argmin()))[:, 5]
    assert (len(speeds), (speeds == 5).sum()) == (10, 10 - driven[world])


def test_real_humans_mostly_succeed_and_are_counted_by_the_definition(data):
    files = sorted((data / "waymo" / "val").iterdir())[:6]
    result = hairpin.evaluate("builtin:log", maps=files, episodes=6)
    controlled = 0
    for log in (scene.log for scene in hairpin.load_scenes(files)):
        far = np.linalg.norm(log.positions[:, 0, :2] - log.goals, axis=1) > 2
        controlled += (log.valid[:, 0] & far & ~log.expert & (log.kinds == AgentKind.VEHICLE)).sum()
    assert len(result.records) == controlled
    assert result.metrics["success"].mean > 0.9
