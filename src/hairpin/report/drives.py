"""Paths and last moments of recorded episodes, from playing their actions again."""

from collections.abc import Collection, Sequence

import numpy as np

from hairpin.arrays import Array, Floats, Ints
from hairpin.errors import HairpinError
from hairpin.evaluation.rollout import Assignment, start
from hairpin.maps.collection import entries_of
from hairpin.policy.base import Policy
from hairpin.report.data import Clip, Drives, StopLine
from hairpin.report.failures import Episode, mishap, went_wrong, worst_failures
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.map_tables import rows_of
from hairpin.sim.sensors.lights import Lights
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.task import Traffic

CLIP_SECONDS = 8.0
_SUCCESSES_PLAYED, _MOST_NEIGHBOURS = 4, 16
_STOP_LINE_REACH = 30.0  # metres from the agent's path
_REPEATED = 0.9  # of a policy's actions, since one pixel rounded another way can move an action
_FIELDS = "x", "y", "heading", "length", "width", "kind"


def replay_drives(
    sim: Simulator, episodes: Sequence[Episode], policy: Policy | None, departs: bool = False
) -> Drives:
    """Replay episodes in waves of the worlds of `sim`, with a clip for each of the worst failures.

    A record that does not play out as recorded gets neither path nor clip. Clips have values only
    if `policy` would take their actions, or if sampling or search `departs` from its own.
    """
    records = [record for together in episodes for record in together]
    shapes = {record.actions.shape[1:] for record in records}
    if max(each.agent for each in records) >= sim.task.slots or shapes != {sim.action_space.shape}:
        raise HairpinError("The episodes were recorded with other settings.")
    others = [record for record in records if not went_wrong(record)]
    played = worst_failures(records) + others[:_SUCCESSES_PLAYED]
    # A wave lasts as long as its longest episode.
    by_length = sorted(episodes, key=lambda together: max(len(x.actions) for x in together))
    paths: dict[EpisodeRecord, Floats] = {}
    clips: dict[EpisodeRecord, Clip] = {}
    for first in range(0, len(episodes), sim.num_worlds):
        wave = by_length[first : first + sim.num_worlds]
        more_paths, more_clips = _replay(sim, wave, set(played), policy, departs)
        paths |= more_paths
        clips |= more_clips
    return Drives(sim.scenes, sim.step_seconds, played, paths, clips)


def _replay(
    sim: Simulator,
    episodes: Sequence[Episode],
    played: Collection[EpisodeRecord],
    policy: Policy | None,
    departs: bool,
) -> tuple[dict[EpisodeRecord, Floats], dict[EpisodeRecord, Clip]]:
    records = [record for together in episodes for record in together]
    worlds = np.repeat(np.arange(len(episodes)), [len(together) for together in episodes])
    slots = np.array([record.agent for record in records])
    agents, lengths = worlds * sim.task.slots + slots, np.array([len(r.actions) for r in records])
    actions = np.zeros((lengths.max(), len(records), *records[0].actions.shape[1:]))
    for column, record in enumerate(records):
        actions[: len(record.actions), column] = record.actions

    index_of = {entry.fingerprint: index for index, entry in enumerate(entries_of(sim.scenes))}
    plan = [Assignment(x.episode, index_of[x.fingerprint], x.seed) for x, *_ in episodes]
    scenes = np.array([each.scene for each in plan])[worlds]
    step = start(sim, plan)
    filmed = [column for column, record in enumerate(records) if record in played]
    camera = _Camera(sim, [records[i] for i in filmed], agents[filmed], policy, departs)
    mishaps = [mishap(record) for record in records]
    mishap_steps = np.array([event.step if event else -1 for event in mishaps])
    trail, returns = [], np.zeros(len(records))
    is_driving, recurred = np.ones(len(records), bool), np.zeros(len(records), bool)
    joint = np.zeros((sim.num_agents, *actions.shape[2:]))
    for index, taken in enumerate(actions):
        trail.append([sim.task.bodies[name][worlds, slots] for name in ("x", "y", "speed")])
        camera.shoot(index, step)
        joint[agents] = taken
        step = sim.step(joint)
        returns += step.reward[agents] * (index < lengths)
        for column in np.flatnonzero(is_driving & (mishap_steps == index)).tolist():
            if (event := mishaps[column]) and event.name in step.events:
                recurred[column] = step.events[event.name][agents[column]]
        is_driving &= ~step.ended[agents]

    # Where rewards have changed since, the same mishap at the same step still proves the drive.
    is_same = np.isclose(returns, [record.episode_return for record in records], 1e-4, 1e-4)
    proven = np.where(is_same, lengths, recurred * (mishap_steps + 1))
    origins = sim.task.map_tables.origins[scenes]
    points = np.transpose(trail, (2, 0, 1)) + np.pad(origins, ((0, 0), (0, 1)))[:, None]
    paths = {r: _with_ending(points[i, : proven[i]], 2) for i, r in enumerate(records) if proven[i]}
    shown = [(row, column) for row, column in enumerate(filmed) if proven[column]]
    return paths, {records[i]: camera.clip(row, int(scenes[i])) for row, i in shown}


def _with_ending(frames: Floats, moving: int) -> Floats:
    """A world restarts within the step that ends it, so its last pose is continued by one step."""
    last = frames[-1].copy()
    if len(frames) > 1:
        last[..., :moving] += np.nan_to_num(frames[-1] - frames[-2])[..., :moving]
    return np.concatenate([frames, last[None]])


class _Camera:
    """Keeps the surroundings and the value of some agents, through their last seconds."""

    def __init__(
        self,
        sim: Simulator,
        records: Sequence[EpisodeRecord],
        agents: Ints,
        policy: Policy | None,
        departs: bool,
    ) -> None:
        self.sim, self.records, self.agents = sim, records, agents
        self.worlds, self.slots = np.divmod(agents, sim.task.slots)
        self.policy, self.departs = policy if records else None, departs
        self.ends = np.array([e.step + 1 if (e := mishap(r)) else len(r.actions) for r in records])
        self.starts = np.maximum(self.ends - max(round(CLIP_SECONDS / sim.step_seconds), 1), 0)
        self.state = np.zeros((len(agents), policy.state_size if policy else 0), np.float32)
        self.lights = Lights(sim.task) if isinstance(sim.task, Traffic) else None
        self.bodies: list[list[Array]] = [[] for _ in records]
        self.signals: list[list[Ints]] = [[] for _ in records]
        self.values: list[list[float]] = [[] for _ in records]
        self.repeats: list[list[bool]] = [[] for _ in records]
        self.goals: dict[int, Floats] = {}

    def shoot(self, index: int, step: Step) -> None:
        rolling = np.flatnonzero((self.starts <= index) & (index < self.ends)).tolist()
        if rolling:
            self._keep_surroundings(rolling)
        if self.policy is None or not (rolling or self.policy.state_size):
            return
        asked = list(range(len(self.agents))) if self.policy.state_size else rolling
        obs = {key: rows[self.agents[asked]] for key, rows in step.obs.items()}
        decision = self.policy.forward(obs, self.state[asked])
        self.state[asked] = decision.state
        if decision.value is None:
            self.policy = None
            return
        for row in rolling:
            place, recorded = asked.index(row), self.records[row].actions[index]
            self.repeats[row].append(bool(np.abs(decision.action[place] - recorded).max() < 1e-3))
            self.values[row].append(float(decision.value[place]))

    def clip(self, row: int, scene: int) -> Clip:
        origin, slot = self.sim.task.map_tables.origins[scene], int(self.slots[row])
        bodies = np.stack(self.bodies[row])
        frames = np.stack([bodies[name].astype(float) for name in _FIELDS], axis=-1)
        frames[..., :2] += origin
        frames[~bodies["present"]] = np.nan
        near = _with_ending(frames[:, _nearest(frames, slot)], 3)
        is_ours = self.policy and (self.departs or np.mean(self.repeats[row]) >= _REPEATED)
        return Clip(
            first_step=int(self.starts[row]),
            bodies=near,
            speeds=bodies["speed"][:, slot],
            values=np.array(self.values[row]) if is_ours else None,
            goal=self.goals[row] + origin if row in self.goals else None,
            stop_lines=self._stop_lines(row, scene, near[:, 0, :2]),
        )

    def _keep_surroundings(self, rolling: list[int]) -> None:
        task = self.sim.task
        bodies = {world: task.bodies[world].copy() for world in set(self.worlds[rolling])}
        signals = self.lights.shown(slice(0, self.sim.num_worlds)) if self.lights else None
        for row in rolling:
            world, slot = self.worlds[row], self.slots[row]
            self.bodies[row].append(bodies[world])
            if signals is not None and isinstance(task, Traffic):
                driver = task.crowd.drivers[world, slot]
                self.goals[row] = np.array([driver["goal_x"], driver["goal_y"]])
                self.signals[row].append(signals[world])

    def _stop_lines(self, row: int, scene: int, path: Floats) -> list[StopLine]:
        if self.lights is None:
            return []
        stops, signals = rows_of(self.lights.stops, scene), np.array(self.signals[row])
        ends = np.column_stack([stops[name] for name in ("ax", "ay", "bx", "by")]).reshape(-1, 2, 2)
        ends = ends + self.sim.task.map_tables.origins[scene]
        distances = np.linalg.norm(ends[:, :1] - path, axis=-1).min(axis=1)
        near = np.flatnonzero(distances < _STOP_LINE_REACH)
        return [StopLine(ends[index], signals[:, index]) for index in near]


def _nearest(frames: Floats, slot: int) -> list[int]:
    """List the agent, then the bodies that came nearest to it."""
    distances = np.linalg.norm(frames[..., :2] - frames[:, [slot], :2], axis=-1)
    least = np.nan_to_num(distances, nan=np.inf, posinf=np.inf).min(axis=0)
    others = [int(body) for body in np.argsort(least) if body != slot and least[body] < np.inf]
    return [slot, *others[:_MOST_NEIGHBOURS]]
