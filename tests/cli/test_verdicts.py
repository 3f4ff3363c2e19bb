"""A pass means that all that was asked was tested, unseen, and held."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hairpin
from hairpin.config.loading import apply_overrides, config_text, load_config
from hairpin.evaluation.evaluator import Evaluator
from hairpin.evaluation.scenes import scenes_of
from hairpin.evaluation.stored import stored_evaluations
from hairpin.maps.scene import base_fingerprint
from hairpin.policy.checkpoint import saved_weights_sha256

pytestmark = pytest.mark.usefixtures("runs")

PILOT = "eval builtin:pure-pursuit --sim.sensor vector --sim.race.ticks 30"
EASY = "--require steps>=1"
TERM = "from pathlib import Path\nPath('imported').touch()\ndef term(step): return step['speed']\n"


@pytest.fixture
def rings(circle):
    def write(folder, count):
        for number in range(count):
            circle(f"{folder}/{number}.csv", 200 + 10 * number)

    return write


def driven(summary):
    return {each["name"]: each["episodes"] for each in summary["per_map"]}


def test_a_result_names_its_weights_and_overrides(command):
    plain = command(f"eval vector --episodes 2 --seed 3 --evaluation.worlds 1 {EASY} --json")
    weights = saved_weights_sha256(Path("vector/best.safetensors"))
    assert (plain["weights_sha256"], plain["overrides"]) == (weights, {})
    assert (plain["verdict"]["outcome"], plain["verdict"]["gaps"]) == ("pass", [])
    out = command("eval vector --sim.race.ticks 2 --sim.sensor vector")
    assert f"Weights: sha256 {weights[:16]}\nOverrides: sim.race.ticks = 2\n" in out
    assert stored_evaluations("vector")[-1].summary["overrides"] == {"sim.race.ticks": 2}
    Path("unseen.toml").write_text("config.sim.race.ticks = 3")
    disguised = command("eval vector --suite unseen.toml --json")
    assert disguised["overrides"] == {"suite": "unseen", "sim.race.ticks": 3}
    pilot = command(f"{PILOT} --episodes 1 --json")
    assert pilot["weights_sha256"] is None
    assert pilot["overrides"] == {"sim.sensor": "vector", "sim.race.ticks": 30}


def test_a_world_that_a_comparison_imposes_is_an_override(command):
    command("train lidar/config.toml --sim.race.ticks 8 --out short")
    summary = command("compare short vector --json")
    assert summary["overrides"] == {"a": [{}], "b": [{"sim.race.ticks": 8}]}
    assert summary["weights_sha256"]["b"] == [saved_weights_sha256(Path("vector/best.safetensors"))]


def test_a_stored_summary_holds_no_folder(rings, tmp_path):
    rings("maps", 1)
    hairpin.evaluate(tmp_path / "vector", maps="maps")
    summary = stored_evaluations("vector")[-1].summary
    assert summary["overrides"] == {"maps.test": ["<folder>/maps"]}
    assert tmp_path.name not in json.dumps(summary)


def test_a_run_is_tested_on_maps_held_out_of_its_own(command, rings, circle):
    rings("own", 10)
    command("train vector/config.toml --maps own --out mine")
    summary = command(f"eval mine {EASY} --json")
    assert (summary["maps"], summary["seen_maps"], summary["overrides"]) == (2, 0, {})
    assert (summary["verdict"]["outcome"], summary["independent"]) == ("pass", "episodes")
    held_out = driven(summary)
    assert held_out.keys() < set("0123456789")
    stored = stored_evaluations("mine")[-1]
    assert {x.name for x in scenes_of(stored.records, stored.config)} == held_out.keys()
    assert not driven(command("eval mine --maps.generator tracks --json")).keys() & held_out

    for radius in range(400, 410):
        circle(f"own/new-{radius}.csv", radius)
    assert driven(command(f"eval mine {EASY} --json")) == held_out
    Path("own", f"{next(iter(held_out))}.csv").write_text("damaged")
    assert "1 of the 2 held-out maps are missing" in command(f"eval mine {EASY}", 3)


def test_a_checkpoint_without_its_maps_says_what_to_type(command, rings, monkeypatch, tmp_path):
    Path("data").mkdir()
    rings("data/own", 3)
    command("train vector/config.toml --maps data/own --out mine")
    command("train vector/config.toml --test-maps data/own --out named")
    Path("sent").mkdir()
    for run in "mine", "named":
        shutil.copy(f"{run}/best.safetensors", f"sent/{run}.safetensors")
    monkeypatch.setattr("hairpin.sharing.cache_folder", lambda: tmp_path / "elsewhere")
    message = command("eval sent/mine.safetensors", 2)
    assert "not found in <folder>/own. Say where the training maps are with --maps.train" in message
    summary = command("eval sent/mine.safetensors --maps.train data/own --json")
    assert (summary["maps"], summary["overrides"], summary["training_maps"]["maps"]) == (1, {}, 1)
    assert "Say where it is with --maps PATH" in command("eval sent/named.safetensors", 2)


def test_no_map_that_shaped_a_policy_gives_a_pass(command, rings):
    rings("own", 3)
    command("train vector/config.toml --maps own --out mine")
    command("train vector/config.toml --from mine --out child")
    held_out = driven(command("eval mine --json"))
    for run in "mine", "child":
        for name in "012":
            status = 0 if name in held_out else 3
            verdict = command(f"eval {run} --maps own/{name}.csv {EASY} --json", status)["verdict"]
            assert verdict["outcome"] == ("pass" if name in held_out else "inconclusive")
    out = command("compare vector mine --maps own --require steps>-99", 3)
    assert "Verdict: inconclusive\n  Not unseen: mine was trained or chosen on 2 of these 3" in out


def test_every_named_map_is_driven(command, rings, monkeypatch):
    rings("maps", 7)
    whole = command("eval vector --maps maps --json")  # whose run asks for 4 episodes
    assert driven(whole) == dict.fromkeys("0123456", 1)
    assert command("compare vector lidar --maps maps --json")["maps"] == 7
    monkeypatch.setattr("hairpin.evaluation.scenes._MOST_IN_MEMORY", 3)
    assert command("eval vector --maps maps --json")["per_map"] == whole["per_map"]


def test_episodes_that_do_not_go_round_are_a_seeded_sample(command, rings):
    rings("maps", 8)
    line = f"{PILOT} --maps maps {EASY} --json --episodes"
    samples = [driven(command(f"{line} 3 --seed {seed}")).keys() for seed in (0, 0, 1, 2, 3, 4)]
    assert samples[0] == samples[1] != samples[2]
    assert {len(each) for each in samples} == {3}
    assert len(set().union(*samples)) > 5
    assert {name for name, n in driven(command(f"{line} 11")).items() if n == 2} == samples[0]


def test_damaged_maps_make_a_verdict_inconclusive(command, rings):
    rings("maps", 4)
    Path("maps/README.md").write_text("Four circuits.")
    line = f"{PILOT} --maps maps --episodes 8 --require success>=0.5"
    assert "Verdict: pass" in command(line)
    for name, content in enumerate([b"", b"\0\1\2\xff" * 9, b"x_m,y_m\n1,"]):
        Path(f"maps/{name}.csv").write_bytes(content)
    summary = command(f"{line} --json", 3)
    assert set().union(*summary["left_out"].values()) == {"0.csv", "1.csv", "2.csv"}
    verdict = summary["verdict"]
    assert (verdict["outcome"], verdict["requirements"][0]["outcome"]) == ("inconclusive", "pass")
    assert "0.csv" in command("compare vector lidar --maps maps --require steps>-99", 3)


def test_episodes_that_are_cut_short_give_no_pass(command):
    line = f"{PILOT} --episodes 8 --require collision<=0.5"
    assert "Verdict: pass" in command(line)
    assert "inconclusive\n  Episodes of" in command(f"{line} --evaluation.max_steps 2", 3)


def test_maps_with_one_centre_line_have_a_result_each(command):
    Path("twins").mkdir()
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    for name, half in ("narrow", 2), ("wide", 10):
        rows = np.c_[200 * np.cos(angles), 200 * np.sin(angles), np.full((200, 2), half)]
        header = "x_m,y_m,w_tr_right_m,w_tr_left_m"
        np.savetxt(f"twins/{name}.csv", rows, delimiter=",", header=header, comments="")
    result = hairpin.evaluate("vector", maps="twins")
    narrow, wide = result.per_map
    assert (result.maps, narrow.records[0].scene, wide.records[0].scene) == (2, "narrow", "wide")
    assert narrow.metrics["return"].mean != wide.metrics["return"].mean
    stored = stored_evaluations("vector")[-1]
    assert [scene.lanes[0].left_width[0] for scene in scenes_of(stored.records, stored.config)] == [
        2,
        10,
    ]

    alone = apply_overrides(stored.config, {"maps.test": "twins/narrow.csv"})
    assert scenes_of(narrow.records, alone)[0].fingerprint == narrow.records[0].fingerprint
    unmarked = replace(narrow.records[0], fingerprint=base_fingerprint(narrow.records[0].map))
    assert scenes_of([unmarked], stored.config)[0].lanes[0].left_width[0] == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("eval vector --ppo.gamma 0.5", "a setting of training"),
        ("eval vector --maps.generated 5", "a setting of training"),
        ("eval vector --sim.traffic.ticks 5", "the task is race"),
        ("eval vector --sim.lidar.range 5", "the sensor is vector"),
        ("eval vector --convention donkey", "for SB3 zips"),
        ("eval vector --wosac.weights 2024", "for the suite wosac"),
        ("eval vector --remote.layout 1", "no remote simulator"),
        ("eval vector --search.method puct", "add --search N"),
        ("eval vector --maps.width 5", "the maps are generated"),
        ("eval vector --maps maps --maps.cones 3", "the maps are read from files"),
        ("eval cartpole --sim.race.ticks 5", "does not run in Hairpin's simulator"),
        ("eval cartpole --evaluation.independent maps", "only episodes"),
        ("eval builtin:random --evaluation.sampled true", "draws no actions"),
        ("compare vector lidar --network.trunk [8]", "a setting of training"),
        ("compare vector lidar --evaluation.training_episodes 5", "for `hairpin eval`"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(command, rings, monkeypatch, line, cause):
    rings("maps", 1)
    monkeypatch.setattr(Evaluator, "run", lambda *_: pytest.fail("episodes were run"))
    message = command(line, 2)
    assert "would have no effect" in message
    assert cause in message


@pytest.mark.parametrize(
    "line",
    [
        "eval vector --suite rewards.toml",
        "eval builtin:random --suite with-setup.toml",
        "eval cartpole --suite with-env.toml",
        "compare vector lidar --suite rewards.toml",
        "eval vector --setup theirs",
    ],
)
def test_code_that_a_suite_or_a_run_names_needs_trust(command, line):
    Path("code.py").write_text(TERM)
    custom = 'sim.race.rewards.custom = { "code.py:term" = 1.0 }'
    Path("rewards.toml").write_text(f"config.{custom}")
    Path("setup.toml").write_text(custom)
    Path("with-setup.toml").write_text('setup = "setup.toml"')
    Path("with-env.toml").write_text('config.env.id = "code.py:Env"')
    Path("theirs").mkdir()
    Path("theirs/config.toml").write_text(config_text(load_config("setup.toml")))
    assert "--trust-code" in command(line, 2)
    assert not Path("imported").exists()


def test_code_is_imported_when_trusted(command):
    Path("code.py").write_text(TERM)
    Path("rewards.toml").write_text('config.sim.race.rewards.custom = { "code.py:term" = 1.0 }')
    command("eval vector --suite rewards.toml --trust-code")
    assert Path("imported").exists()
