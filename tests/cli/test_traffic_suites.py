import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin.config.sim.terms import ACCELERATION_GAIN, GOAL_RADIUS
from hairpin.evaluation import evaluator, wosac
from hairpin.evaluation.stored import stored_evaluations
from hairpin.sim.traffic.conditioning import Conditioning

pytestmark = pytest.mark.usefixtures("drivers")

SMALL = {"threads": 1, "ppo.worlds": 2, "ppo.rollout_steps": 8, "checkpoint.count": 1}
SMALL |= {"validation.screen": 1, "validation.episodes": 1, "training.variants": []}
SMALL |= {"maps.generated": 1, "maps.generated_validation": 1, "maps.generated_test": 2}
SMALL |= {"sim.traffic.ticks": 10, "network.trunk": [8], "evaluation.training_episodes": 0}


@pytest.fixture(scope="module")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    for preset in "traffic", "town":
        hairpin.train(preset, out=folder / f"{preset}-run", steps=16, overrides=SMALL)
    return folder


@pytest.fixture
def drivers(_trained, tmp_path, monkeypatch):
    """Work in a folder with the barely trained runs `traffic-run` and `town-run`."""
    shutil.copytree(_trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def use_scenes(monkeypatch):
    """Hand-made scenes, by name, take the place of the test maps."""

    def use(**scenes):
        named = [scene.replace(name=name) for name, scene in scenes.items()]
        monkeypatch.setattr(evaluator, "scenes_to_test", lambda *_: named)
        return named

    return use


def means(summary):
    return {name: estimate["mean"] for name, estimate in summary["metrics"].items()}


@pytest.mark.parametrize("run", ["town-run", "traffic-run"])
def test_safe_has_its_own_world_whatever_the_run_learnt_in(command, run):
    summary = command(f"eval {run} --suite safe --episodes 2 --sim.traffic.ticks 20 --json")
    assert (summary["episodes"], summary["agents"]) == (2, 64)
    wanted = "collision offroad overspeed uncomfortable_time goals speed"
    assert set(wanted.split()) <= set(summary["metrics"])
    assert ("red_light" in summary["metrics"]) == (run == "town-run")  # logs are made without
    traffic = stored_evaluations(run)[-1].config.sim.traffic
    assert (traffic.conditioning, traffic.start, traffic.at_goal) == ("safe", "spawn", "new_goal")


def test_changing_a_range_that_the_policy_observes_is_refused(command):
    line = "eval town-run --episodes 1 --json"
    summary = command(line)
    assert (summary["notes"], summary["overrides"]) == ([], {})
    assert stored_evaluations("town-run")[-1].config.sim.traffic.conditioning == "safe"
    message = command(f"{line} --sim.traffic.rewards.collision [-9,-1]", 2)
    assert "would misread another range of sim.traffic.rewards.collision" in message


def test_a_conditioning_is_applied_or_refused(command):
    assert "one fixed value of each" in command("eval traffic-run --conditioning bold", 2)
    safe, bold = (
        command(f"eval town-run --episodes 1 --conditioning {x} --json") for x in ("safe", "bold")
    )
    assert bold["overrides"] == {"sim.traffic.conditioning": "bold"}
    assert means(safe)["speed"] != means(bold)["speed"]


def test_each_side_reads_coefficients_on_its_own_scale(command):
    wider = hairpin.load_policy("town-run")
    wider.setup["sim"]["traffic"]["rewards"]["overspeed"] = [-40, -0.04]
    pinned = {"sim.traffic.conditionings.mine.overspeed": -0.4}
    options = {"episodes": 1, "conditioning": "mine", "overrides": pinned}
    result, alone = (
        hairpin.compare("town-run", wider, **options),
        hairpin.evaluate(wider, **options),
    )
    a, b, own = (each.records[0].actions for each in (*result.a, *result.b, alone))
    assert np.array_equal(b, own)
    assert not np.array_equal(b, a)
    assert "return" not in result.metrics
    with pytest.raises(hairpin.InputError, match="Returns cannot be compared"):
        hairpin.compare("town-run", wider, require="return>0")


def test_coefficients_that_act_on_the_world_are_the_same_for_both_sides(command):
    line = "compare traffic-run town-run --episodes 1 --sim.traffic.start_step 80"
    assert "Pin them with --conditioning safe" in command(line, 2)
    assert "The conditioning is not for all: traffic-run" in command(f"{line} --conditioning bold")
    drawn = Conditioning(stored_evaluations("town-run")[-1].config.sim.traffic).drawn
    assert drawn[[GOAL_RADIUS, ACCELERATION_GAIN]].tolist() == [[2, 2], [1, 1]]


def test_the_records_of_a_built_in_driver_replay_without_naming_their_suite(command):
    line = "eval builtin:log --suite human-replay --episodes 1 --sim.traffic.start_step 80"
    command(f"{line} --records human.jsonl")
    assert "success after 10 steps" in command("replay human.jsonl --episode 0")


def test_standing_still_is_not_safe(command):
    line = "eval builtin:stationary --suite safe --episodes 2 --sim.traffic.ticks 5"
    assert "speed>=4: fail" in command(line)


def test_human_replay_splits_collisions_by_fault_among_moving_humans(command, street, use_scenes):
    agent = street.agent
    use_scenes(
        rammed=street.logged(agent(30, speed=5), agent(0, speed=20)),
        ramming=street.logged(agent(30), agent(0, speed=10), recorder=1),
        following=street.logged(agent(10, speed=10), agent(0, speed=10), recorder=1),
    )
    summary = command("eval builtin:constant-velocity --suite human-replay --json")
    assert summary["agents"] == summary["episodes"] == 3
    names = "success", "at_fault", "not_at_fault"
    found = [[means(each)[name] for name in names] for each in summary["per_map"]]
    assert found == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    assert means(summary["per_map"][1])["fde"] == pytest.approx(90 - 26, abs=1)
    human = means(summary["baselines"]["builtin:log"])
    assert (human["ade"], human["fde"], human["collision"]) == (0, 0, pytest.approx(2 / 3))


def test_errors_run_over_the_whole_log_and_the_human_has_none(command, street, use_scenes):
    use_scenes(late=street.logged(street.agent(0, speed=10, goal=(21.5, 0))))
    summary = command("compare builtin:log builtin:constant-velocity --suite human-replay --json")
    left_at_20 = np.maximum(np.arange(1, 91) - 20, 0)
    ade, fde = summary["metrics"]["ade"], summary["metrics"]["fde"]
    assert (ade["a"], fde["a"]) == (0, 0)
    assert (ade["b"], fde["b"]) == pytest.approx((left_at_20.mean(), 70), abs=0.05)


def test_scenes_that_cannot_be_used_are_counted_and_named(command, street, use_scenes):
    moving, parked = street.agent(0, speed=5), street.agent(100)
    unmarked = street.logged(moving, recorder=None)
    use_scenes(good=street.logged(moving, parked), unmarked=unmarked, idle=street.logged(parked))
    summary = command("eval builtin:log --suite human-replay --json")
    assert (summary["episodes"], means(summary)["ade"], summary["baselines"]) == (1, 0, {})
    assert list(summary["left_out"].values()) == [["unmarked"], ["idle"]]
    assert "1 with no recording car (unmarked)" in summary["notes"][0]
    assert "1 with no agent to drive (idle)" in command("eval builtin:log")
    use_scenes(unmarked=unmarked)
    assert "No map is left: 1 with no rec" in command("eval builtin:log --suite human-replay", 2)


@pytest.mark.parametrize("run", ["town-run", "traffic-run"])
def test_human_replay_takes_any_traffic_run(command, run):
    summary = command(f"eval {run} --suite human-replay --json")
    assert summary["agents"] == summary["maps"] == 2
    assert means(summary)["ade"] > means(summary["baselines"]["builtin:log"])["ade"] == 0


def test_a_logged_scene_is_driven_once_unless_something_is_drawn(command):
    usual, more = (command(f"eval traffic-run {x} --json") for x in ("", "--episodes 9"))
    assert usual["episodes"] == more["episodes"] == 2
    assert usual["metrics"] == more["metrics"]
    assert (usual["notes"], "run once" in more["notes"][0]) == ([], True)
    assert means(usual["baselines"]["builtin:log"])["success"] > means(usual)["success"]
    for drawn in "--evaluation.sampled true", "--sim.traffic.variety.nudge 1":
        assert command(f"eval traffic-run --episodes 3 {drawn} --json")["episodes"] == 3
    assert command("eval town-run --episodes 1 --json")["baselines"] == {}


def test_the_log_stands_beside_a_policy_with_discrete_actions(command):
    line = "eval builtin:stationary --setup traffic --episodes 1 --sim.traffic.discrete [3,3]"
    assert "builtin:log" in command(line)


def test_rollouts_written_as_a_submission_score_the_same(command):
    summary = command("eval traffic-run --suite wosac --submission out/own.bin --json")
    assert list(summary["baselines"]) == ["builtin:log", "builtin:stationary"]
    assert summary["comparable"]
    scores = [means(each)["realism"] for each in summary["per_map"]]
    assert summary["deviations"]["realism"] == pytest.approx(np.std(scores, ddof=1))
    assert set(summary["deviations"]) <= set(summary["metrics"])
    assert all(estimate["low"] >= 0 for estimate in summary["metrics"].values())
    assert means(summary)["min_ade"] < means(summary)["ade"]

    line = "eval out/own.bin --suite wosac --maps.generated_test 3"
    again = command(f"{line} --json")
    assert again["metrics"] == summary["metrics"]
    assert again["left_out"] == {"no rollouts in the submission": ["log-2"]}
    assert "cannot also be written" in command(f"{line} --submission out/own.bin", 2)
    rivals = "compare traffic-run out/own.bin --suite wosac --maps.generated_test 3"
    assert "no rollouts for log-2" in command(rivals, 2)
    assert "-unseen" in command("replay traffic-run --episode 999", 2)
    scored = stored_evaluations("traffic-run")[-1].folder.as_posix()
    assert "no actions to replay" in command(f"replay {scored} --episode 0", 2)


def test_true_goals_are_given_only_when_asked_for_and_then_labelled(command, street, use_scenes):
    use_scenes(slowing=street.logged(street.agent(0, speed=10, goal=(30, 0))))
    policy = hairpin.load_policy("traffic-run")
    policy.setup["wosac"]["true_goals"] = True  # as in the runs of format 1
    usual = hairpin.evaluate(policy, suite="wosac").summary()
    assert (usual["comparable"], "not comparable" in " ".join(usual["notes"])) == (True, False)
    line = "eval traffic-run --suite wosac --wosac.true_goals true --submission told.bin"
    assert "not comparable" in command(line)
    for told in command(f"{line} --json"), command("eval told.bin --suite wosac --json"):
        assert told["comparable"] is False
        assert means(told)["ade"] != means(usual)["ade"]
        assert not {"simulated_red_light", "red_light_likelihood"} & set(told["metrics"])


def test_a_submission_that_omits_scenes_or_agents_cannot_pass(command, street, use_scenes):
    speeds = {"whole": 7, "also": 8, "partial": 9, "absent": 10}
    pairs = {name: (street.agent(0, speed=x), street.agent(300)) for name, x in speeds.items()}
    scenes = use_scenes(**{name: street.logged(*pair) for name, pair in pairs.items()})
    whole, also, partial, _ = map(wosac.BASELINES["stationary"], scenes)
    partial = wosac.Rollouts("partial", partial.agent_ids[:1], partial.poses[:, :1])
    wosac.write_submission("some.bin", [whole, also, partial])
    line = "eval some.bin --suite wosac --require ade<1000 --json"
    summary = command(line, 3)
    assert (summary["maps"], summary["verdict"]["outcome"]) == (2, "inconclusive")
    assert list(summary["left_out"].values()) == [["partial"], ["absent"]]
    assert len(summary["verdict"]["gaps"]) == 2
    use_scenes(whole=scenes[0], also=scenes[1], partial=street.logged(pairs["partial"][0]))
    assert command(line)["verdict"]["outcome"] == "pass"


def test_a_submission_replaces_only_one_of_hairpins_own(command, street, use_scenes):
    [scene] = use_scenes(only=street.logged(street.agent(0, speed=5)))
    wosac.write_submission("theirs.bin", [wosac.BASELINES["log"](scene)], "Another method")
    theirs, line = Path("theirs.bin").read_bytes(), "eval builtin:stationary --suite wosac"
    assert "would be lost" in command(f"{line} --submission theirs.bin", 2)
    assert Path("theirs.bin").read_bytes() == theirs
    for _ in range(2):
        command(f"{line} --submission own.bin")
    assert wosac.read_submission("own.bin").description == "Made by Hairpin"


def test_realism_is_compared_on_each_scene_once(command, street, use_scenes):
    scenes = {f"at{speed}": street.logged(street.agent(0, speed=speed)) for speed in (8, 9, 10)}
    short = street.logged(street.agent(0, speed=5), steps=11)
    used = use_scenes(**scenes, again=scenes["at8"], short=short)
    line = "compare builtin:stationary builtin:log --suite wosac --wosac.weights 2024 --episodes 9"
    summary = command(f"{line} --require realism>0 --json")
    frozen = [wosac.score_scene(x, wosac.BASELINES["stationary"](x), 2024) for x in used[:3]]
    assert summary["episodes"] == 3
    assert summary["metrics"]["realism"]["a"] == wosac.summarise(frozen).metrics["realism"].mean
    notes = " ".join(summary["notes"])
    assert "no logged future to score against (short)" in notes
    assert "an earlier one (again)" in notes


@pytest.mark.parametrize(("option", "realism"), [("", 0.25824), ("--wosac.weights 2024", 0.22835)])
def test_waymos_submission_gets_waymos_score(command, data, option, realism):
    waymo = (data / "waymo").as_posix()
    line = f"eval {waymo}/sim_agents/test_submission.binproto --suite wosac --maps {waymo}/tfrecord"
    assert means(command(f"{line} {option} --json"))["realism"] == pytest.approx(realism, abs=1e-5)


def test_the_rest_works_without_realism(command, monkeypatch):
    for module in "hairpin.evaluation.wosac.evaluator", "hairpin.evaluation.wosac":
        monkeypatch.setitem(sys.modules, module, None)
    assert "this installation lacks" in command("eval traffic-run --suite wosac", 2)
    assert "success" in command("eval traffic-run --suite human-replay")
    assert "realism" not in command("bench realism")
    source = Path(hairpin.__file__).parent
    outside = (path for path in source.rglob("*.py") if path.parent.name != "wosac")
    words = "evaluation.wosac", "import wosac"
    users = [x for x in outside if any(word in x.read_text("utf-8") for word in words)]
    assert sorted(x.parts[-2:] for x in users) == [
        ("bench", "simulator.py"),
        ("evaluation", "evaluate.py"),
    ]


def test_scheduled_jobs_run_the_suites_under_the_conditioning_of_validation():
    job = {"every_steps": 1, "episodes": 1}
    bold = job | {"suite": "unseen", "overrides": {"sim.traffic.conditioning": "bold"}}
    schedule = {"eval": job, "bold": bold, "human_replay": job, "wosac": job}
    schedule["safe"] = job | {"overrides": {"sim.traffic.ticks": 5}}
    schedule["off"] = {"enabled": False, "suite": "gone.toml"}
    options = {"schedule": schedule, "background.mode": "inline", "validation.conditioning": "bold"}
    options["training.sim.traffic.spawn.vehicles"] = 4
    hairpin.train("town", out="watched", steps=100, overrides=SMALL | options)
    files = Path("watched/background").glob("*/*/summary.json")
    found = {path.parts[2]: means(json.loads(path.read_bytes())) for path in files}
    assert found["eval"] == found["bold"]
    assert found["human_replay"]["ade"] > 0
    assert 0 < found["wosac"]["realism"] < 1
    assert "goals" in found["safe"]


@pytest.mark.usefixtures("runs")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("vector --suite safe", "is for traffic, but vector learnt race"),
        ("cartpole --suite wosac", "learnt CartPole-v1"),
        ("town-run --suite human-replay --maps.generator towns", "has no logged traffic"),
        ("traffic-run --suite wosac --sim.sensor lidar", "traffic-run observes"),
        ("traffic-run --suite wosac --wosac.weights 2023", "2024 or 2025"),
        ("traffic-run --suite wosac --require success>0", "has no 'success'"),
        ("traffic-run --suite wosac --video x.mp4", "drives no episode for a video"),
        ("traffic-run --suite wosac --submission x --records x", "cannot both be"),
        ("traffic-run --submission x", "Only the suite wosac"),
        ("traffic-run --require realism>0", "has no 'realism'"),
        ("traffic-run --evaluation.worlds true", "a number is needed"),
        ("traffic-run --sim.traffic.spawn.vehicles true", "a number is needed"),
        ("traffic-run --sim.traffic.conditionings.own.goal true", "a number is needed"),
        ("traffic-run --sim.traffic.rewards.time [false,0]", "a number is needed"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, monkeypatch, arguments, cause):
    monkeypatch.setattr(evaluator, "stopwatch", None)
    monkeypatch.setattr("hairpin.evaluation.wosac.scoring.score_scene", None)
    assert cause in command(f"eval {arguments}", 2)


def test_a_runs_own_test_has_the_humans_beside_it_and_scores_the_same_later(command):
    [stored] = stored_evaluations("traffic-run")
    assert means(stored.summary["baselines"]["builtin:log"])["speed_ratio"] == pytest.approx(1)
    assert "1.00 for the humans" in Path("traffic-run/report.html").read_text(encoding="utf-8")
    again = command("score traffic-run --json")
    for key in "metrics", "verdict", "weights_sha256", "independent":
        assert again[key] == stored.summary[key]
    assert not stored_evaluations("town-run")[0].summary["baselines"]
