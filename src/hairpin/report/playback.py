"""Choosing the episodes that the page shows, and replaying them for their paths and clips."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.errors import HairpinError
from hairpin.evaluation.rollout import Assignment, start
from hairpin.maps.collection import entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.runs.records import INFRACTIONS, EpisodeRecord, Event
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.world_view import Goal, RoadUsers, StopLines, select_agents

Episode = Sequence[EpisodeRecord]
"""The records of all the agents of one episode."""

MOST_FAILURES = 300
MOST_TRACKS, MOST_NETWORKS = 200, 32  # a road network takes ten times the room of a circuit
USUAL_TRACKS, _USUAL_NETWORKS, _USUAL_EPISODES = 32, 12, 32
_MOST_AGENT_STEPS = 1_000_000
_CRASHES = "collision", "offroad"
_CLIP_SECONDS, _SUCCESSES_PLAYED, _MOST_NEIGHBOURS = 8.0, 4, 16
_STOP_LINE_REACH = 30.0  # metres from the agent's path
_REPEATED = 0.9  # of a policy's actions, since one pixel rounded another way can move an action


class Clip(NamedTuple):
    """A clip is an agent's last steps before its failure, or else before its episode ends."""

    first_step: int
    bodies: Floats  # [steps + 1, n, 6] x, y, heading, length, width, kind, or NaN; the agent first
    speeds: Floats  # [steps] m/s
    values: Floats | None  # [steps] the policy's own forecast of its return
    goal: Goal | None
    stop_lines: list[tuple[Floats, Ints]]  # the ends [2, 2] and the states [steps] of each


@dataclass(frozen=True)
class Playback:
    """Replayed episodes, in the frames of their maps."""

    scenes: Sequence[Scene] = ()
    step_seconds: float = 0.0
    wanted: Sequence[EpisodeRecord] = ()  # those that were to have a clip, the worst failure first
    paths: dict[EpisodeRecord, Floats] = field(default_factory=dict)  # [steps + 1, 3] x, y, speed
    clips: dict[EpisodeRecord, Clip] = field(default_factory=dict)


def find_failure(record: EpisodeRecord) -> Event | None:
    """Find why an agent failed, or in a task without success, its first infraction."""
    if record.success or not record.scene:
        return None
    if record.success is None:
        return next((event for event in record.events if event.name in INFRACTIONS), None)
    ending = Event(len(record.actions) - 1, record.outcome, True)
    return next((event for event in record.events if event.name == record.outcome), ending)


def has_failed(record: EpisodeRecord) -> bool:
    return record.success is False or find_failure(record) is not None


def worst_failures(records: Iterable[EpisodeRecord]) -> list[EpisodeRecord]:
    """List up to `MOST_FAILURES`: crashes before other failures, and the lowest return first."""

    def rank(record: EpisodeRecord) -> tuple[bool, float]:
        event = find_failure(record)
        return not (event and event.name in _CRASHES), record.episode_return

    return sorted(filter(has_failed, records), key=rank)[:MOST_FAILURES]


def choose_episodes(records: Sequence[EpisodeRecord], on_tracks: bool) -> list[Episode]:
    """Choose the episodes of the worst failures, and where those are few, others beside them."""
    episodes, by_map = defaultdict(list), defaultdict(list)
    for record in records:
        episodes[record.episode].append(record)
    for together in sorted(episodes.values(), key=lambda each: not any(map(has_failed, each))):
        by_map[together[0].fingerprint].append(together[0])
    maps_in_turn = [first for turn in zip_longest(*by_map.values()) for first in turn if first]

    chosen: dict[int, Episode] = {}
    maps: set[str] = set()
    steps = 0
    for candidates, most_maps, most_episodes in (
        (worst_failures(records), MOST_TRACKS if on_tracks else MOST_NETWORKS, MOST_FAILURES),
        (maps_in_turn, USUAL_TRACKS if on_tracks else _USUAL_NETWORKS, _USUAL_EPISODES),
    ):
        for record in candidates:
            if len(chosen) >= most_episodes or steps >= _MOST_AGENT_STEPS:
                break
            has_room = record.fingerprint in maps or len(maps) < most_maps
            if has_room and record.episode not in chosen:
                chosen[record.episode] = episodes[record.episode]
                maps.add(record.fingerprint)
                steps += sum(len(each.actions) for each in episodes[record.episode])
    return list(chosen.values())


def plan_replay(records: Iterable[EpisodeRecord], scenes: Sequence[Scene]) -> list[Assignment]:
    index_of = {entry.fingerprint: index for index, entry in enumerate(entries_of(scenes))}
    return [Assignment(each.episode, index_of[each.fingerprint], each.seed) for each in records]


def replay_episodes(
    sim: Simulator, episodes: Sequence[Episode], policy: Policy | None, is_random: bool = False
) -> Playback:
    """Replay episodes in batches of the worlds of `sim`, with clips of the worst failures.

    A record that does not play out as recorded gets neither path nor clip. Clips have values only
    if `policy` repeats their actions, unless it drove with sampling or search (`is_random`).
    """
    records = [record for together in episodes for record in together]
    shapes = {record.actions.shape[1:] for record in records}
    if max(each.agent for each in records) >= sim.task.slots or shapes != {sim.action_space.shape}:
        raise HairpinError("The episodes were recorded with other settings.")
    successes = [record for record in records if not has_failed(record)]
    wanted = worst_failures(records) + successes[:_SUCCESSES_PLAYED]
    playback = Playback(sim.scenes, sim.step_seconds, wanted)
    # A batch lasts as long as its longest episode.
    by_length = sorted(episodes, key=lambda together: max(len(x.actions) for x in together))
    for first in range(0, len(episodes), sim.num_worlds):
        _replay_batch(sim, by_length[first : first + sim.num_worlds], policy, is_random, playback)
    return playback


def _replay_batch(
    sim: Simulator,
    episodes: Sequence[Episode],
    policy: Policy | None,
    is_random: bool,
    playback: Playback,
) -> None:
    records = [record for together in episodes for record in together]
    agents = np.array([w * sim.task.slots + x.agent for w, xs in enumerate(episodes) for x in xs])
    lengths = np.array([len(record.actions) for record in records])
    actions = np.zeros((lengths.max(), len(records), *records[0].actions.shape[1:]))
    for column, record in enumerate(records):
        actions[: len(record.actions), column] = record.actions

    step = start(sim, plan_replay([first for first, *_ in episodes], sim.scenes))
    wanted = set(playback.wanted)
    recorders = [_ClipRecorder(sim, x, agents[i]) for i, x in enumerate(records) if x in wanted]
    memory = np.zeros((len(recorders), policy.state_size if policy else 0), np.float32)
    failures = [find_failure(record) for record in records]
    failure_steps = np.array([event.step if event else -1 for event in failures])
    trail, returns = [], np.zeros(len(records))
    is_driving, recurred = np.ones(len(records), bool), np.zeros(len(records), bool)
    joint = np.zeros((sim.num_agents, *actions.shape[2:]))
    for index, taken in enumerate(actions):
        now = select_agents(sim.task, agents)
        trail.append(np.column_stack([now.positions, now.speeds]))
        _record_step(recorders, index, step, policy, memory)
        joint[agents] = taken
        step = sim.step(joint)
        returns += step.reward[agents] * (index < lengths)
        for column in np.flatnonzero(is_driving & (failure_steps == index)).tolist():
            if (event := failures[column]) and event.name in step.events:
                recurred[column] = step.events[event.name][agents[column]]
        is_driving &= ~step.ended[agents]

    # Where rewards have changed since, the same failure at the same step still proves the drive.
    is_same = np.isclose(returns, [record.episode_return for record in records], 1e-4, 1e-4)
    proven = np.where(is_same, lengths, recurred * (failure_steps + 1))
    for record, path, steps in zip(records, np.stack(trail, axis=1), proven, strict=True):
        if steps:
            playback.paths[record] = _extrapolate(path[:steps], 2)
    for recorder in recorders:
        if recorder.record in playback.paths:
            playback.clips[recorder.record] = recorder.clip(is_random)


class _ClipRecorder:
    """Collects one agent's surroundings and values through the steps of its clip."""

    def __init__(self, sim: Simulator, record: EpisodeRecord, agent: int) -> None:
        self.record, self.agent = record, agent
        self.view = sim.view(agent // sim.task.slots)
        end = event.step + 1 if (event := find_failure(record)) else len(record.actions)
        self.steps = range(end)[-max(round(_CLIP_SECONDS / sim.step_seconds), 1) :]
        self.users: list[RoadUsers] = []
        self.lines: list[StopLines] = []
        self.values: list[float] = []
        self.repeats = 0
        self.goal: Goal | None = None

    def clip(self, is_random: bool) -> Clip:
        slot, users = self.record.agent, RoadUsers(*map(np.stack, zip(*self.users, strict=True)))
        bodies = np.dstack([users.positions, users.headings, users.sizes, users.kinds])
        bodies[~users.present] = np.nan
        distances = np.linalg.norm(bodies[..., :2] - bodies[:, [slot], :2], axis=-1)
        least = np.nan_to_num(distances, nan=np.inf, posinf=np.inf).min(axis=0)
        others = [body for body in np.argsort(least) if body != slot and least[body] < np.inf]
        bodies = _extrapolate(bodies[:, [slot, *others[:_MOST_NEIGHBOURS]]], 3)
        states = np.transpose([lines.states for lines in self.lines])
        lines = [
            (ends, shown)
            for ends, shown in zip(self.lines[0].ends, states, strict=True)
            if np.linalg.norm(ends[0] - bodies[:, 0, :2], axis=1).min() < _STOP_LINE_REACH
        ]
        is_own = self.values and (is_random or self.repeats >= _REPEATED * len(self.steps))
        values = np.array(self.values) if is_own else None
        return Clip(self.steps.start, bodies, users.speeds[:, slot], values, self.goal, lines)


def _record_step(
    recorders: list[_ClipRecorder], index: int, step: Step, policy: Policy | None, memory: Floats
) -> None:
    """Record the moment before action `index`. A policy with `memory` has to see every step."""
    running = [row for row, each in enumerate(recorders) if index in each.steps]
    for each in (recorders[row] for row in running):
        each.users.append(each.view.road_users())
        each.lines.append(each.view.stop_lines())
        each.goal = each.view.goal(each.record.agent)
    asked = list(range(len(recorders))) if memory.size else running
    if policy is None or not asked:
        return
    agents = [recorders[row].agent for row in asked]
    decision = policy.forward({key: rows[agents] for key, rows in step.obs.items()}, memory[asked])
    memory[asked] = decision.state
    for place, each in enumerate(recorders[row] for row in asked):
        if decision.value is not None and index in each.steps:
            each.repeats += np.abs(decision.action[place] - each.record.actions[index]).max() < 1e-3
            each.values.append(float(decision.value[place]))


def _extrapolate(frames: Floats, moving: int) -> Floats:
    """Continue the first `moving` columns by a step, as a world restarts within its last step."""
    last = frames[-1].copy()
    if len(frames) > 1:
        last[..., :moving] += np.nan_to_num(frames[-1] - frames[-2])[..., :moving]
    return np.concatenate([frames, last[None]])
