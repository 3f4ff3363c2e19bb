import json
from pathlib import Path

import av
import pytest

from hairpin.evaluation.stored import stored_evaluations
from hairpin.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("runs")

BRIEF = "--sim.race.ticks 4 --evaluation.training_episodes 0"
DRAWN = """
import gymnasium, numpy as np

class Dice(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = action_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, render_mode=None, seeded=True):
        self.render_mode, self.seeded = render_mode, seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        rng = self.np_random if self.seeded else np.random.default_rng()
        return np.zeros(1, np.float32), rng.random(), False, False, {}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)
"""


def frames(path):
    with av.open(str(path)) as video:
        return video.streams.video[0].frames


def test_an_episode_of_the_latest_evaluation_is_shown_whole(command):
    command(f"eval vector {BRIEF}")
    slow = "--sim.race.tick_rate 1 --sim.race.stall_seconds 60 --evaluation.max_steps 30"
    command(f"eval vector --evaluation.sampled true --seed 5 {slow}")
    older, latest = stored_evaluations("vector")
    record = max(latest.records, key=lambda each: len(each.actions) * (not each.success))
    assert len(record.actions) > 10
    summary = command(f"replay vector --episode {record.episode} --json")
    assert (summary["steps"], summary["outcome"]) == (len(record.actions), record.outcome)
    assert Path(summary["video"]).parent == latest.folder
    assert frames(summary["video"]) >= len(record.actions)
    assert "after 4 steps" in command(f"replay {older.folder.as_posix()} --episode 3")


def test_one_of_several_agents_is_followed(command):
    command(f"eval lidar {BRIEF} --sim.race.cars 2")
    assert command("replay lidar --episode 1 --agent 1 --video car.mp4 --json")["agent"] == 1
    assert frames("car.mp4") >= 4
    assert "no agent 2, only 0, 1" in command("replay lidar --episode 1 --agent 2", 2)


def test_records_replay_under_their_own_settings_and_no_others(command):
    command(f"eval builtin:pure-pursuit {BRIEF} --episodes 2 --records pilot.jsonl")
    line = "replay pilot.jsonl --episode 1"
    assert "does not play out as recorded" in command(f"{line} --sim.car.length 3", 1)
    assert not list(Path().glob("*.mp4"))
    assert "Reproduced exactly: success" in command(line)
    assert "would overwrite" in command(f"{line} --video pilot.jsonl", 2)
    Path("pilot.jsonl").write_text(Path("pilot.jsonl").read_text().splitlines()[1])
    assert "Name its --setup" in command(line, 2)
    assert "Reproduced exactly" in command(f"{line} --setup race {BRIEF}")


def test_a_record_of_older_rules_says_that_it_differs_and_is_shown(command):
    command(f"eval builtin:pure-pursuit {BRIEF} --episodes 1 --records old.jsonl")
    row, line = json.loads(Path("old.jsonl").read_text()), "replay old.jsonl --episode 0"
    del row["simulator"]
    Path("old.jsonl").write_text(json.dumps(row))
    assert command(f"{line} --json")["difference"] is None
    Path("episode-0.mp4").unlink()
    Path("old.jsonl").write_text(json.dumps(row | {"episode_return": 99.0}))
    assert "no longer matches, as agent 0 differs in its return" in command(line)
    assert frames("episode-0.mp4") >= 4


def test_a_foreign_video_is_refused_before_the_maps_are_looked_for(command):
    command(f"eval vector {BRIEF}")
    Path("holiday.mp4").write_text("mine")
    line = "replay vector --episode 0 --maps nowhere.csv --video holiday.mp4"
    assert "would be lost" in command(line, 2)
    assert Path("holiday.mp4").read_text() == "mine"


def test_a_reward_term_that_records_name_is_not_imported_unasked(command):
    command(f"eval builtin:pure-pursuit {BRIEF} --episodes 1 --records theirs.jsonl")
    Path("term.py").write_text("open('ran', 'w').close()\nterm = lambda report: report['speed']")
    row = json.loads(Path("theirs.jsonl").read_text())
    row["settings"]["sim"]["race"]["rewards"]["custom"] = {"term.py:term": 0.0}
    Path("theirs.jsonl").write_text(json.dumps(row))
    assert "--trust-code" in command("replay theirs.jsonl --episode 0", 2)
    assert not Path("ran").exists()
    command("replay theirs.jsonl --episode 0 --trust-code")
    assert Path("ran").exists()


def test_validation_and_scheduled_episodes_replay_on_their_own_maps(command, circle):
    circle("ring.csv", 200)
    job = "--background.mode inline --schedule.eval.every_steps 32 --schedule.eval.episodes 1"
    short = "--sim.race.ticks 4 --ppo.rollout_steps 8"
    command(f"train vector/config.toml --val-maps ring.csv {short} {job} --out watched")
    for pattern in "validation/*.jsonl", "background/eval/*":
        records = next(Path("watched").glob(pattern)).as_posix()
        assert command(f"replay {records} --episode 0 --json")["scene"] == "ring"


def test_a_run_that_has_no_evaluation_replays_the_validation_of_its_best(command):
    waves = "--validation.episodes 4 --checkpoint.count 2 --sim.race.ticks 4"
    command(f"train vector/config.toml {waves} --ppo.rollout_steps 8 --out fresh")
    best = json.loads(Path("fresh/validation.json").read_text())["best"]
    summary = command("replay fresh --episode 3 --json")
    assert Path(summary["source"]) == RunFolder("fresh").validation_records(best, 1)
    assert (summary["episode"], summary["steps"]) == (3, 4)
    Path("fresh/validation.json").unlink()
    assert "no evaluation to replay" in command("replay fresh --episode 0", 2)


def test_a_map_is_found_by_its_content(command, circle):
    circle("ring.csv", 200)
    command(f"eval vector {BRIEF} --maps ring.csv")
    circle("ring.csv", 201)
    assert "The map ring, as it was driven, is not in" in command("replay vector --episode 0", 2)
    circle("moved.csv", 200)
    assert "Reproduced exactly" in command("replay vector --episode 0 --maps moved.csv")


def test_users_environments_need_trust_and_must_repeat_themselves(command):
    Path("dice.py").write_text(DRAWN)
    said = command("train cartpole/config.toml --env dice.py:Dice --env.max_steps 6 --out dice")
    assert "hairpin eval dice --trust-code" in said
    assert "--trust-code" in command("eval dice", 2)
    command("eval dice --trust-code")
    assert "--trust-code" in command("replay dice --episode 2", 2)
    assert frames(command("replay dice --episode 2 --trust-code --json")["video"]) >= 6
    command("eval dice --trust-code --env.kwargs.seeded false")
    assert "differs in its return" in command("replay dice --episode 2 --trust-code", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("vector", "--episode"),
        ("vector --episode 4", "which has 0 to 3"),
        ("lidar --episode 2", "which has 0 to 1"),
        ("lidar --episode -1", "which has 0 to 1"),
        ("nowhere --episode 0", "no such run, evaluation or records"),
        ("vector/config.toml --episode 0", "Cannot read episode records"),
        ("vector --episode 0 --video lidar", "is a folder"),
        ("vector --episode 0 --setup cartpole/config.toml", "another environment"),
    ],
)
def test_bad_input_is_refused(command, arguments, cause):
    command(f"eval vector {BRIEF}")
    assert cause in command(f"replay {arguments}", 2)
