from dataclasses import replace

import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.evaluation import wosac
from hairpin.evaluation.wosac.rollouts import evaluated_agents
from hairpin.evaluation.wosac.scoring import SceneScore
from hairpin.maps.loading import load_scenes
from hairpin.maps.scene import AgentKind, Light, Signal

log_of, stationary = wosac.BASELINES["log"], wosac.BASELINES["stationary"]
coasting = wosac.BASELINES["constant-velocity"]


def metrics(scene, rollouts, **options):
    return wosac.score_scene(scene, rollouts, **options).metrics


def with_log(scene, **changes):
    return scene.replace(log=replace(scene.log, **changes))


def moved(rollouts, agent_id, where, y):
    """With `y` added for one agent, `where` being an index into [rollouts, steps]."""
    poses = rollouts.poses.copy()
    poses[:, rollouts.agent_ids.tolist().index(agent_id), :, 1][where] += y
    return replace(rollouts, poses=poses)


def test_agents_present_at_the_end_of_the_history_are_simulated(street):
    assert wosac.simulated_agents(street).tolist() == [0, 1, 3]
    assert evaluated_agents(street).tolist() == [0, 3]


def test_displacement_counts_the_history_and_takes_one_best_rollout_for_the_scene(street):
    assert metrics(street, coasting(street))["ade"] == pytest.approx(0, abs=1e-5)
    # The car is 1.1 m further behind at each step, and the pedestrian is right.
    assert metrics(street, stationary(street))["ade"] == pytest.approx(1.1 * 80 * 81 / 2 / 91 / 2)
    found = metrics(street, moved(moved(log_of(street), 40, np.s_[:16], 1), 25, np.s_[16:], -3))
    assert (found["ade"], found["min_ade"]) == pytest.approx((80 / 91, 40 / 91))


def test_speeds_are_scored_against_all_simulated_steps(street):
    # The last of 80 steps has no speed.
    found = metrics(street, coasting(street))["linear_speed_likelihood"]
    assert found == pytest.approx((32 * 79 + 0.1) / 2561)


def test_events_count_only_at_steps_that_the_log_has(street):
    swerving = moved(coasting(street), 40, np.s_[:8, 50], -4.5)
    found = metrics(street, swerving)
    assert (found["offroad"], found["collision"]) == (8 / 64, 0)
    assert found["offroad_likelihood"] == pytest.approx(0.75**0.5, abs=1e-4)
    valid = street.log.valid.copy()
    valid[0, 61] = False
    assert metrics(with_log(street, valid=valid), swerving)["offroad"] == 0


def test_agents_that_are_not_scored_are_obstacles(street):
    poses = coasting(street).poses.copy()
    poses[:, 1] = stationary(street).poses[:, 1]
    assert metrics(street, replace(coasting(street), poses=poses))["collision"] == 0.5


@pytest.mark.parametrize(
    ("kind", "likelihood"), [(AgentKind.VEHICLE, 0.0056), (AgentKind.CYCLIST, 1)]
)
def test_red_lights_count_against_vehicles_alone(street, kind, likelihood):
    signal = Signal(0, 150, np.full(91, Light.RED), stop_points=np.tile([50.0, 0], (91, 1)))
    scene = with_log(street, kinds=np.array([kind, 0, 0, 1])).replace(signals=(signal,))
    assert metrics(scene, coasting(scene))["red_light"] == 0.5
    found = metrics(scene, stationary(scene))["red_light_likelihood"]
    assert found == pytest.approx(likelihood, abs=1e-4)


def test_the_order_of_agents_does_not_matter(street):
    rollouts = log_of(street)
    ids, poses, logged = rollouts.agent_ids[::-1], rollouts.poses[:, ::-1], rollouts.logged[::-1]
    assert metrics(street, wosac.Rollouts("street", ids, poses, logged)) == metrics(
        street, rollouts
    )


def test_the_log_baseline_bridges_gaps(street):
    np.testing.assert_allclose(log_of(street).poses, coasting(street).poses, atol=1e-4)


def test_a_feature_that_the_log_cannot_give_is_left_out_and_noted(street):
    on_foot = with_log(street, recorder=None, to_predict=(3,))
    scores = [wosac.score_scene(scene, log_of(scene)) for scene in (on_foot, street)]
    assert "time_to_collision_likelihood" not in scores[0].metrics
    groups = [scores[0].metrics[f"{name}_realism"] for name in ("kinematic", "interactive", "map")]
    assert scores[0].metrics["realism"] == pytest.approx(np.average(groups, weights=[20, 35, 35]))
    summary = wosac.summarise(scores)
    [note] = summary.notes
    assert note.startswith("1 of 2 scene(s): The log cannot give time_to_collision")
    name = "time_to_collision_likelihood"
    assert summary.metrics[name].mean == scores[1].metrics[name]


def test_a_file_that_names_no_agents_is_scored_with_a_note(street):
    scene = with_log(street, recorder=None, to_predict=())
    assert evaluated_agents(scene).tolist() == [0, 1, 3]
    assert "names no agents" in wosac.score_scene(scene, log_of(scene)).notes[0]


def test_scenes_are_summarised_with_their_spread():
    summary = wosac.summarise([SceneScore("", {"realism": x}) for x in (0.4, 0.5, 0.6)])
    found = summary.metrics["realism"]
    assert (found.low, found.mean, found.high) == pytest.approx((0.2516, 0.5, 0.7484), abs=1e-4)
    assert summary.deviations == {"realism": pytest.approx(0.1)}


UNFIT = {
    "no logged traffic": lambda scene: scene.replace(log=None),
    "no road edges": lambda scene: scene.replace(edges=()),
    "no logged future": lambda scene: with_log(scene, valid=scene.log.valid[:, :11]),
    "test set": lambda scene: with_log(scene, valid=scene.log.valid & (np.arange(91) < 11)),
    "no agent at step 10": lambda scene: with_log(scene, valid=scene.log.valid[:, :5]),
    "logged every 0.5 s": lambda scene: with_log(scene, interval=0.5),
    "several agents with id 7": lambda scene: with_log(scene, ids=np.array([7, 7, 1, 2])),
    "lack agent 99": lambda scene: with_log(scene, ids=np.array([40, 99, 12, 25])),
    "do not fit other": lambda scene: scene.replace(name="other"),
}


@pytest.mark.parametrize("cause", UNFIT)
def test_an_unfit_scene_is_refused(street, cause):
    with pytest.raises(InputError, match=cause):
        wosac.score_scene(UNFIT[cause](street), stationary(street))


def test_unfit_rollouts_and_weights_are_refused(street):
    with pytest.raises(InputError, match=r"shape \[32, 3, 91, 4\]"):
        wosac.Rollouts("street", [40, 7, 25], np.zeros((32, 3, 91, 4)))
    with pytest.raises(InputError, match="have agent 12, which"):
        metrics(street, wosac.Rollouts("street", [40, 7, 12, 25], np.zeros((1, 4, 80, 4))))
    with pytest.raises(InputError, match="2025 and 2024, not of 2023"):
        metrics(street, stationary(street), weights=2023)


@pytest.fixture(scope="module")
def waymo(data):
    """Waymo's test scenario and its test submission."""
    submission = wosac.read_submission(data / "waymo/sim_agents/test_submission.binproto")
    [pair] = wosac.match_scenes(submission, load_scenes(data / "waymo/tfrecord"))
    return pair


def test_realism_agrees_with_waymos_own_code(waymo):
    assert metrics(*waymo)["realism"] == pytest.approx(0.25824, abs=2e-5)
    assert metrics(*waymo, weights=2024)["realism"] == pytest.approx(0.22835, abs=2e-5)


COLUMNS = (
    "linear_speed linear_acceleration angular_speed angular_acceleration object_distance "
    "time_to_collision edge_distance collision offroad red_light"
)
# From an independent implementation: the columns above, then 2024, 2025, ADE and minADE.
ROWS = {
    "log": ".8265 .5305 .4873 .6563 .4104 .8362 .5592 1 1 1 .8056 .8276 0 0",
    "stationary": ".0082 .1315 .0616 .3093 .0149 .6417 .0400 1 1 1 .5952 .6432 17.185 17.185",
    "constant-velocity": (
        ".0757 .1297 .0616 .3093 .2630 .6417 .2206 .0748 .0748 1 .1787 .2177 2.153 2.153"
    ),
    "file": ".6471 .1293 .0616 .3093 .2372 .7543 .4022 .0529 .0736 1 .2283 .2582 2.505 2.085",
}


@pytest.mark.parametrize("name", ROWS)
def test_every_feature_agrees_with_an_independent_implementation(waymo, name):
    scene, rollouts = waymo if name == "file" else (waymo[0], wosac.BASELINES[name](waymo[0]))
    found, expected = metrics(scene, rollouts), [float(text) for text in ROWS[name].split()]
    scores = [found[f"{column}_likelihood"] for column in COLUMNS.split()]
    scores += [metrics(scene, rollouts, weights=2024)["realism"], found["realism"]]
    assert scores == pytest.approx(expected[:-2], abs=1e-4)
    assert [found["ade"], found["min_ade"]] == pytest.approx(expected[-2:], abs=1e-3)


def test_the_recording_car_runs_a_red_light_if_pushed_forward(waymo):
    scene = waymo[0]
    assert sorted(scene.log.ids[evaluated_agents(scene)]) == [1675, 1676, 2320, 2406]
    assert metrics(scene, log_of(scene))["red_light"] == 0
    pushed = moved(log_of(scene), 2406, np.s_[:, 9:], -np.arange(71))
    assert metrics(scene, pushed)["red_light"] == 1 / 4


def test_json_and_pufferdrive_scenes_score_alike(data):
    [text] = load_scenes(data / "waymo/dialects/gpudrive/tfrecord-00002-of-01000_407.json.gz")
    [binary] = load_scenes(data / "waymo/pufferdrive/348e89d3")
    assert wosac.scenario_id(text) == "bada21415c031740"
    binary = with_log(binary, recorder=text.log.recorder, to_predict=text.log.to_predict)
    for baseline in wosac.BASELINES.values():
        expected = metrics(text, baseline(text))
        assert metrics(binary, baseline(binary)) == pytest.approx(expected, abs=0.02)


def test_the_log_is_the_most_realistic_in_every_dialect(data):
    names = "dialects/gpudrive", "dialects/gpudrive_early", "dialects/nocturne", "pufferdrive"
    for scene in load_scenes(data / "waymo" / name for name in names):
        # A baseline's 32 rollouts are all alike, so a few say as much.
        few = (replace(x, poses=x.poses[:4]) for x in (log_of(scene), stationary(scene)))
        logged, still = (metrics(scene, rollouts) for rollouts in few)
        assert logged["ade"] == 0
        assert 0 < still["realism"] < logged["realism"] < 1, scene.name
