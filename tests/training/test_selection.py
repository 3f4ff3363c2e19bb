import json

import gymnasium
import numpy as np
import pytest

from hairpin.config.env import EnvSettings
from hairpin.config.schema import ValidationSettings
from hairpin.envs.gym_batch import GymBatch
from hairpin.policy.base import Decision, Policy
from hairpin.runs.folder import RunFolder
from hairpin.runs.records import EpisodeRecord, Event, read_records
from hairpin.training import selection as module
from hairpin.training.selection import (
    Candidate,
    CutShortError,
    Selection,
    choose_best,
    find_contenders,
)


class Lottery(gymnasium.Env):
    """One step, which succeeds with the chance given as the first action, and pays the second."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(0, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        won = self.np_random.random() < action[0]
        return np.zeros(1, np.float32), action[1], True, False, {"is_success": won}


class Constant(Policy):
    def __init__(self, action):
        self.action = np.float32(action)

    def forward(self, obs, state):
        return Decision(action=np.tile(self.action, (len(state), 1)), state=state)


def never():
    return False


@pytest.fixture
def screened(tmp_path, monkeypatch):
    """Makes a selection among checkpoints 1, 2... of known chance and pay, the last untried."""
    gymnasium.register("Lottery-v0", Lottery, disable_env_checker=True)
    monkeypatch.setattr(
        module, "load_checkpoint", lambda path, trust_code: Constant(json.loads(path.read_text()))
    )

    def make(*actions):
        run, env = RunFolder(tmp_path), GymBatch(EnvSettings(id="Lottery-v0"), 64)
        selection = Selection(run, env, ValidationSettings(), [])
        for steps, action in enumerate(actions, 1):
            run.checkpoint(steps).parent.mkdir(exist_ok=True)
            run.checkpoint(steps).write_text(json.dumps(action))
            candidate = selection.add(steps, is_last=steps == len(actions))
            if not candidate.is_last:
                selection.screen(candidate, never)
        return selection

    yield make
    del gymnasium.registry["Lottery-v0"]


def episodes(selection):
    return [candidate.episodes for candidate in selection.candidates]


def test_the_last_checkpoint_wins_when_there_is_no_time_to_try_it(screened):
    selection = screened((0.2, 1), (1, 1))
    with pytest.raises(CutShortError):
        selection.try_finalists(lambda: True)
    selection.publish(finished=True)
    assert episodes(selection) == [64, 0]
    assert selection.run.best.read_bytes() == selection.run.checkpoint(2).read_bytes()


def test_an_untried_checkpoint_in_mid_run_does_not_win(screened):
    selection = screened((0.9, 1), (1, 1))
    selection.add(2, is_last=False)
    assert selection.best.steps == 1


@pytest.mark.parametrize(
    ("actions", "winner"),
    [([(0.97, 1), (1, 1)], 2), ([(0.2, 1), (0.9, 0)], 2), ([(0.3, 0), (0.9, 0), (0.3, 1)], 2)],
    ids=["flawless", "far ahead", "collapsed"],
)
def test_a_plain_choice_costs_only_screens(screened, actions, winner):
    selection = screened(*actions)
    selection.try_finalists(never)
    assert selection.best.steps == winner
    assert set(episodes(selection)) == {64}


@pytest.mark.parametrize(("chances", "winner"), [((0.99, 0.95), 1), ((0.95, 0.99), 2)])
def test_095_is_told_from_099_whatever_the_return(screened, chances, winner):
    selection = screened(*[(chance, chance < 0.97) for chance in chances])
    selection.try_finalists(never)
    assert selection.best.steps == winner


def test_an_open_choice_gets_every_episode_and_goes_on_after_a_restart(screened):
    selection = screened((0.9, 0.7), (0.9, 0.6))
    with pytest.raises(CutShortError):
        selection.try_finalists(lambda: selection.candidates[0].episodes == 128)
    assert episodes(selection) == [128, 128]
    selection.load_state(json.loads(json.dumps(selection.save_state())))
    selection.try_finalists(never)
    assert episodes(selection) == [256, 256]
    assert selection.best.steps == 1


def test_records_are_kept_while_they_may_be_the_best_ones(screened):
    def kept():
        return sorted(selection.run.validation_folder.iterdir())

    selection = screened((0.2, 0), (0.9, 0.7), (0.5, 0), (0.9, 0.6))
    selection.publish(finished=False)
    assert kept() == [selection.run.validation_records(steps, 0) for steps in (2, 3)]
    saved = json.dumps(selection.save_state())
    selection.try_finalists(never)
    selection.load_state(json.loads(saved))  # as after a kill
    selection.try_finalists(never)
    selection.publish(finished=True)
    assert kept() == [selection.run.validation_records(2, wave) for wave in range(4)]
    records = [record for file in kept() for record in read_records(file)]
    assert [record.episode for record in records] == list(range(256))
    assert np.mean([record.success for record in records]) == selection.best.metrics()["success"]


def test_without_success_the_rates_are_totals_over_all_waves():
    def wave(metres, collisions):
        totals = {"distance": metres, "seconds": 100.0}
        events = (Event(0, "collision", True),) * collisions
        facts = None, 1.0, totals, events, np.zeros(1), ("collision",)
        return [EpisodeRecord(0, 0, "town", "town", 0, "time_limit", *facts)]

    candidate = Candidate(1)
    candidate.add_wave(wave(500.0, 3), 1)
    candidate.add_wave(wave(1500.0, 1), 1)
    assert candidate.metrics() == {"return": 1, "infractions_per_km": 2, "speed": 10}


def racer(steps, failures, pace, episodes=64, pay=0.0):
    """Its pace and its return vary from track to track as every other's do."""
    spread = np.random.default_rng(0).normal(0, 0.02, episodes)
    own = np.random.default_rng(steps).normal(0, 0.005, episodes)
    wave = {"success": np.arange(episodes) >= failures, "pace": pace + spread + own}
    wave["return"] = pay + 100 * (spread + own)
    return Candidate(steps, [{name: x.astype(float).tolist() for name, x in wave.items()}])


@pytest.mark.parametrize(
    ("first", "last", "winner"),
    [
        ((0, 0.3), (2, 0.85), 2),
        ((0, 0.75), (1, 0.86), 2),
        ((0, 0.12), (16, 0.9), 2),
        ((1, 0.86), (0, 0.3), 1),
        ((0, 0.86), (0, 0.83), 1),
        ((0, 0.82), (16, 0.93), 1),
    ],
    ids=["slow", "slower", "crawler", "slowed down", "quicker", "reckless"],
)
def test_success_is_weighed_against_pace(first, last, winner):
    group = [racer(1, *first), racer(2, *last)]
    group[1].is_last = True
    assert choose_best(group, 1).steps == winner
    assert winner in [each.steps for each in find_contenders(group, 1)]


@pytest.mark.parametrize(
    ("episodes", "failures", "winner"),
    [(1, 1, 2), (3, 1, 2), (5, 2, 2), (64, 1, 2), (64, 2, 2), (3, 3, 1), (64, 6, 1)],
)
def test_an_earlier_checkpoint_needs_a_lead_that_is_more_than_luck(episodes, failures, winner):
    def candidate(steps, failures):
        success = (np.arange(episodes) >= failures).astype(float).tolist()
        return Candidate(steps, [{"success": success, "pace": [], "return": success}])

    assert choose_best([candidate(1, 0), candidate(2, failures)], 1).steps == winner


def test_among_equals_luck_seldom_unseats_the_last():
    rng = np.random.default_rng(0)

    def candidate(steps):
        return Candidate(steps, [{"success": [], "pace": [], "return": rng.normal(size=4)}])

    wins = sum(choose_best([candidate(1), candidate(2)], 1).steps == 1 for _ in range(400))
    assert wins / 400 == pytest.approx(0.05, abs=0.025)


def test_where_all_fail_the_return_decides():
    assert choose_best([racer(1, 64, 0.5, pay=9), racer(2, 64, 0.9, pay=1)], 1).steps == 1
