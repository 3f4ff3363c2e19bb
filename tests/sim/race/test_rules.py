import numpy as np
import pytest

import hairpin
from hairpin.config.sim.race import RaceRewards
from hairpin.errors import InputError
from hairpin.maps.scene import Cone
from hairpin.policy.scripted import PurePursuit

# Every term off but progress, so that returns are metres.
METRES = dict.fromkeys(RaceRewards.model_fields.keys() - {"target_pace", "custom"}, 0.0)
METRES["progress"] = 1.0
FROM_THE_LINE = {"start": "line", "rewards": METRES}
FORGIVING = FROM_THE_LINE | {"end_off_road": False, "end_on_contact": False}


def swept_angle(run):
    """Radians round a circular track after each step but the last."""
    return np.unwrap(np.arctan2(run["pose"][:-1, 1], run["pose"][:-1, 0]))


def test_a_clean_episode_succeeds_after_100_seconds(rig, tracks):
    sim = rig.sim(tracks, race={"rewards": METRES})
    run = rig.drive(sim, rig.pilot(sim), 3000)
    assert (len(run["success"]), run["seconds"][-1]) == (2000, pytest.approx(100))
    assert run["success"].tolist() == run["truncated"].tolist() == [False] * 1999 + [True]
    assert run["reward"].sum() == pytest.approx(run["progress"][-1], rel=1e-4)


def test_progress_and_lap_times_match_the_angle_swept_on_a_circle(rig):
    sim = rig.sim(rig.circle(40), race=FROM_THE_LINE | {"ticks": 1000})
    run = rig.drive(sim, rig.pilot(sim))
    angle = swept_angle(run)
    np.testing.assert_allclose(run["progress"][:-1], 40 * angle, rtol=1e-3, atol=0.05)
    laps = int(angle[-1] / (2 * np.pi))
    finishes = np.interp(2 * np.pi * np.arange(1, laps + 1), angle, run["seconds"][:-1])
    assert run["laps"][-1] == laps >= 2
    lap_times = run["lap_time"][run["lap_time"] > 0]
    np.testing.assert_allclose(lap_times, np.diff(finishes, prepend=0), atol=0.005)


@pytest.mark.parametrize("radius", [25, 50, 400])
def test_pace_on_a_circle_is_speed_over_the_closed_form_limit(rig, radius):
    sim = rig.sim(rig.circle(radius), race=FROM_THE_LINE | {"ticks": 400})
    run, car = rig.drive(sim, rig.pilot(sim)), sim.settings.car
    # At the limit the tyres carry the cornering and the drag together.
    limit = min(np.sqrt(car.grip / np.hypot(1 / radius, car.drag)), car.top_speed)
    speed = radius * swept_angle(run)[-1] / run["seconds"][-2]
    pace = run["reference_seconds"][-2] / run["seconds"][-2]
    assert pace == pytest.approx(speed / limit, rel=0.01)


def test_an_open_track_ends_in_success_with_no_lap(rig):
    run = rig.drive(rig.sim(rig.straight(200), race=FROM_THE_LINE), (0, 1))
    assert run["success"][-1]
    assert 190 < run["progress"][-1] <= 200
    assert run["laps"][-1] == 0


def test_circling_earns_only_the_first_quarter_turn(rig):
    run = rig.drive(rig.sim(rig.circle(300, width=60), race=FORGIVING), (1, 0.3))
    assert run["turned_back"][-1]
    assert run["terminated"][-1]
    assert run["reward"].sum() == pytest.approx(np.nanmax(run["pose"][:, 1]), abs=0.2)
    assert run["reward"].sum() < 8
    assert run["laps"][-1] == 0


def test_reversing_over_the_start_line_earns_nothing(rig):
    sim = rig.sim(rig.circle(300), race=FORGIVING, car={"reverse_speed": 10})
    run = rig.drive(sim, (0, -1))
    assert run["turned_back"][-1]
    assert run["terminated"][-1]
    assert run["distance"][-1] > 5
    assert (run["reward"].sum(), run["laps"][-1]) == (0, 0)


def test_crossing_the_start_line_again_and_again_earns_nothing(rig):
    race = FORGIVING | {"stall_seconds": 20}
    sim = rig.sim(rig.circle(300), race=race, car={"reverse_speed": 2})
    run = rig.drive(sim, lambda: (0, 0.5 if sim.poses()[0, 1] <= 0 else -1))
    beyond = run["pose"][:-1, 1]
    assert np.diff(beyond > 0).sum() >= 6
    assert run["reward"].sum() == pytest.approx(beyond.max(), abs=0.02)
    assert (run["laps"][-1], run["lap_time"].max()) == (0, 0)
    assert run["stalled"][-1]
    assert run["terminated"][-1]


def test_wedging_against_a_barrier_earns_nothing_and_stalls(rig):
    sim = rig.sim(rig.straight(verge=0.5), race=FORGIVING)
    rig.put(sim, 0, 0, heading=0.6)
    run = rig.drive(sim, (0, 1))
    contact = run["collision"].argmax()
    assert run["hit"][contact] == "barrier"
    assert run["reward"][contact:].sum() < 0.5
    assert run["stalled"][-1]
    assert run["terminated"][-1]
    assert run["seconds"][-1] - run["seconds"][contact] <= sim.settings.race.stall_seconds


@pytest.mark.parametrize("setup", ["race", "donkey"])
@pytest.mark.parametrize(("pace", "crawls"), [(0.12, True), (0.35, False)])
def test_a_crawl_is_a_stall_at_the_end_that_costs_no_reward(rig, setup, pace, crawls):
    few = {"maps.generated": 1, "sim.race.ticks": 600}
    with hairpin.make_simulator(setup, worlds=1, sensor="vector", overrides=few) as sim:
        pilot, obs = PurePursuit(pace), sim.reset().obs
        pilot.bind(sim)
        run = rig.drive(sim, lambda: pilot.act(obs))
    assert (run["reference_seconds"][-1] / 30 < 0.2) == crawls
    assert run["stalled"].tolist() == [False] * 599 + [crawls]
    assert (run["success"][-1], run["truncated"][-1]) == (not crawls, True)
    assert not run["reward/failure"].any()


def test_standing_still_stalls_on_time(rig):
    run = rig.drive(rig.sim(rig.circle(), race=FROM_THE_LINE | {"stall_seconds": 2}), (0, -1))
    assert run["stalled"][-1]
    assert run["seconds"][-1] == pytest.approx(2)


def test_the_road_ends_where_the_centre_of_the_car_leaves_it(rig):
    sim = rig.sim(rig.straight(width=12, verge=10), race=FORGIVING | {"ticks": 70})
    rig.put(sim, 0, 0, heading=-0.3)
    run = rig.drive(sim, (0, 1))
    np.testing.assert_array_equal(run["offroad"][:-1], run["pose"][:-1, 1] < -6)
    assert run["truncated"][-1]
    assert not run["success"][-1]

    strict = rig.sim(rig.straight(width=12, verge=10), race=FROM_THE_LINE)
    rig.put(strict, 0, 0, heading=-0.3)
    ended = rig.drive(strict, (0, 1))["terminated"]
    assert ended.tolist() == [False] * run["offroad"].argmax() + [True]


def assert_laps_without_a_jump(rig, track):
    sim = rig.sim(track, race=FROM_THE_LINE | {"ticks": int(track.length * 1.5)})
    run = rig.drive(sim, rig.pilot(sim), 10**5)
    assert run["success"][-1]
    assert run["progress"][(run["laps"] == 1).argmax()] == pytest.approx(track.length, rel=0.01)
    np.testing.assert_allclose(np.diff(run["progress"]), np.diff(run["distance"]), atol=0.4)


def test_a_figure_of_eight_causes_no_jump(rig):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    centre = np.column_stack([150 * np.cos(angles), 60 * np.sin(2 * angles)])
    assert_laps_without_a_jump(rig, rig.track(centre, closed=True))


def test_the_crossing_at_suzuka_causes_no_jump(rig, data):
    paths = sorted((data / "tracks" / "circuits").glob("Suzuka*"))
    assert_laps_without_a_jump(rig, hairpin.load_scenes(paths[0])[0])


def test_cars_start_clear_of_cones_and_of_each_other(rig):
    sim = rig.sim(hairpin.generate_track(1, cones=100), worlds=64, race={"cars": 3})
    assert not sim.step(np.zeros((192, 2))).events["collision"].any()


def test_cars_that_crash_wait_until_the_last_has_finished(rig):
    sim = rig.sim(rig.straight(), race=FROM_THE_LINE | {"cars": 3, "ticks": 60})
    actions, endings = np.array([[0, 1], [0, -1], [0, 1]]), {}
    for tick in range(1, 61):
        step = sim.step(actions)
        for agent in np.flatnonzero(step.ended):
            endings[agent] = tick, step.events["hit"][agent], step.events["success"][agent]
        if 0 in endings and endings[0][0] < tick < 60:
            assert step.active.tolist() == [False, False, True]
            assert (step.reward != 0).tolist() == [False, False, True]
    assert endings[0] == endings[1] == (endings[0][0], "car", False)
    assert endings[2] == (60, "", True)
    assert step.first.all()
    assert step.active.all()


def test_maps_that_cannot_be_raced_are_refused(rig):
    with pytest.raises(InputError, match="too short for the starting grid"):
        rig.sim(rig.straight(100), race={"cars": 20})
    with pytest.raises(InputError, match="not a race track"):
        rig.sim(rig.straight().replace(is_track=False))


def test_reward_terms_are_weighted_measures_that_add_up(rig):
    weights = METRES | {"progress": 0.5, "failure": -7.0, "steering_change": -2.0}
    sim = rig.sim(rig.straight(cones=[Cone(20, 0)]), race={"start": "line", "rewards": weights})
    steering = iter(np.resize([0.1, -0.1], 200))
    run = rig.drive(sim, lambda: (next(steering), 1))
    assert run["reward/progress"].sum() == pytest.approx(0.5 * run["progress"][-1], rel=1e-4)
    np.testing.assert_array_equal(run["reward/failure"], -7 * run["terminated"])
    np.testing.assert_allclose(run["reward/steering_change"][1:], -2 * 0.2**2, rtol=1e-5)
    terms = [values for name, values in run.items() if name.startswith("reward/")]
    np.testing.assert_allclose(run["reward"], sum(terms), atol=1e-6)


@pytest.mark.parametrize(("throttle", "share"), [(-1, 1), (-0.5, 0.75), (0, 0.5)])
def test_dawdling_costs_more_the_harder_a_halted_car_brakes(rig, throttle, share):
    sim = rig.sim(rig.straight(), race={"start": "line", "rewards": {"dawdling": -4}})
    assert rig.drive(sim, (0, throttle), 1)["reward/dawdling"] == pytest.approx([-0.2 * share])
    rig.drive(sim, (0, 1), 150)
    assert not rig.drive(sim, (0, throttle), 1)["reward/dawdling"].any()


def own_term(tmp_path, source):
    path = tmp_path / "terms.py"
    path.write_text(f"import numpy as np\nterm = {source}\n")
    return f"{path}:term"


def test_an_own_term_is_weighted_and_pays_only_agents_that_acted(rig, tmp_path):
    term = own_term(tmp_path, "lambda report: 1 + report['seconds']")
    sim = rig.sim(rig.straight(), race={"rewards": METRES | {"custom": {term: 3.0}}})
    assert sim.reset().reward[0] == 0
    run = rig.drive(sim, (0, 1), 10)
    np.testing.assert_allclose(run["reward/term"], 3 * (1 + run["seconds"]), rtol=1e-6)
    np.testing.assert_allclose(run["reward"], run["reward/term"] + run["reward/progress"])


def test_an_own_term_can_read_the_view_of_each_agents_world(rig, tmp_path):
    source = "lambda report, views: [v.road_users().positions[agent, 0] for v, agent in views]"
    rewards = {"custom": {own_term(tmp_path, source): 1.0}}
    sim = rig.sim(rig.straight(), 3, race={"cars": 2, "rewards": rewards})
    step = sim.step(np.tile([0, 1], (6, 1)))
    np.testing.assert_allclose(step.reward_terms["term"], sim.poses()[:, 0], rtol=1e-6)


@pytest.mark.parametrize("source", ["3", "lambda report: None", "lambda report: np.ones((1, 2))"])
def test_an_own_term_that_gives_no_number_for_each_agent_is_refused(rig, tmp_path, source):
    with pytest.raises(InputError, match=r"reward term .*terms\.py:term"):
        rig.sim(rig.straight(), race={"rewards": {"custom": {own_term(tmp_path, source): 1.0}}})
