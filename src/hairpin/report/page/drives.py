"""Paths and last moments of recorded episodes, from playing their actions again."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.errors import HairpinError
from hairpin.evaluation.records import EpisodeRecord, Event
from hairpin.policy.base import Policy
from hairpin.report.page.data import Clip, Drives
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.task import Traffic

Episode = Sequence[EpisodeRecord]
"""The records of all of its agents."""

CLIP_SECONDS = 8.0
MOST_MAPS, MOST_CLIPS = 32, 48
_MOST_NETWORKS = 12  # a road network takes ten times the room of a circuit
_MOST_EPISODES, _MOST_AGENTS, _SUCCESSES_PLAYED, _MOST_NEIGHBOURS = 64, 768, 4, 16
_REPEATED = 0.9  # of a policy's actions, since one pixel rounded another way can move an action
_FIELDS = "x", "y", "heading", "length", "width", "kind"
_INFRACTIONS = "collision", "offroad", "red_light"


def mishap(record: EpisodeRecord) -> Event | None:
    """Why an agent failed, or in a task without success, its first infraction."""
    if record.success or not record.scene:
        return None
    causes = _INFRACTIONS if record.success is None else (record.outcome,)
    ending = (
        None if record.success is None else Event(len(record.actions) - 1, record.outcome, True)
    )
    return next((event for event in record.events if event.name in causes), ending)


def choose_episodes(records: Sequence[EpisodeRecord], on_tracks: bool) -> list[Episode]:
    """From the maps with the most failures, taking the maps in turn and failures first."""
    episodes, by_map = defaultdict(list), defaultdict(list)
    for record in records:
        episodes[record.episode].append(record)
    for together in sorted(episodes.values(), key=_failures, reverse=True):
        by_map[together[0].fingerprint].append(together)
    worst = sorted(by_map.values(), key=lambda group: sum(map(_failures, group)), reverse=True)
    turns = zip_longest(*worst[: MOST_MAPS if on_tracks else _MOST_NETWORKS])
    chosen = [together for turn in turns for together in turn if together][:_MOST_EPISODES]
    agents_before = np.cumsum([0, *map(len, chosen)])
    return [each for each, n in zip(chosen, agents_before, strict=False) if n < _MOST_AGENTS]


def _failures(together: Episode) -> int:
    return sum(mishap(record) is not None for record in together)


def replay_drives(
    sim: Simulator,
    episodes: Sequence[Episode],
    policy: Policy | None,
    departs: bool = False,
    on_step: Callable[[], None] = lambda: None,
) -> Drives:
    """`sim` has a world for each episode. Raises HairpinError if one does not end as recorded.

    Clips have values only if `policy` would take their actions, or if sampling or search `departs`
    from its own.
    """
    records = [record for together in episodes for record in together]
    worlds = np.repeat(np.arange(len(episodes)), [len(together) for together in episodes])
    slots = np.array([record.agent for record in records])
    shapes = {record.actions.shape[1:] for record in records}
    if slots.max() >= sim.task.slots or shapes != {sim.action_space.shape}:
        raise HairpinError("The episodes were recorded with other settings.")
    agents, lengths = worlds * sim.task.slots + slots, np.array([len(r.actions) for r in records])
    actions = np.zeros((lengths.max(), len(records), *records[0].actions.shape[1:]))
    for column, record in enumerate(records):
        actions[: len(record.actions), column] = record.actions

    index_of = {scene.fingerprint: index for index, scene in enumerate(sim.scenes)}
    scenes = [index_of[together[0].fingerprint] for together in episodes]
    origins = sim.task.atlas.origins[scenes][worlds]
    step = sim.reset([together[0].seed for together in episodes], scenes)
    filmed = _filmed(episodes, records)
    camera = _Camera(sim, [records[i] for i in filmed], agents[filmed], policy, departs)
    trail, returns = [], np.zeros(len(records))
    joint = np.zeros((sim.num_agents, *actions.shape[2:]))
    for index, taken in enumerate(actions):
        on_step()
        trail.append([sim.task.bodies[name][worlds, slots] for name in ("x", "y", "speed")])
        camera.shoot(index, step)
        joint[agents] = taken
        step = sim.step(joint)
        returns += step.reward[agents] * (index < lengths)
    if not np.allclose(returns, [record.episode_return for record in records], 1e-4, 1e-4):
        raise HairpinError("The episodes no longer play out as they were recorded.")

    points = np.transpose(trail, (2, 0, 1)) + np.pad(origins, ((0, 0), (0, 1)))[:, None]
    paths = {r: _with_ending(points[i, : lengths[i]], 2) for i, r in enumerate(records)}
    return Drives(sim.scenes, sim.step_seconds, paths, camera.clips(origins[filmed]))


def _filmed(episodes: Sequence[Episode], records: Sequence[EpisodeRecord]) -> list[int]:
    """Indices into `records`: failures, spread over the episodes, and a few successes."""
    failed = [[record for record in together if mishap(record)] for together in episodes]
    failures = [record for turn in zip_longest(*failed) for record in turn if record]
    successes = [record for record in records if not mishap(record)][:_SUCCESSES_PLAYED]
    return [records.index(r) for r in failures[: MOST_CLIPS - len(successes)] + successes]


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
        agents: Array,
        policy: Policy | None,
        departs: bool,
    ) -> None:
        self.sim, self.records, self.agents = sim, records, agents
        self.policy, self.departs = policy, departs
        self.ends = np.array([e.step + 1 if (e := mishap(r)) else len(r.actions) for r in records])
        self.starts = np.maximum(self.ends - max(round(CLIP_SECONDS / sim.step_seconds), 1), 0)
        self.state = np.zeros((len(agents), policy.state_size if policy else 0), np.float32)
        self.bodies: list[list[Array]] = [[] for _ in records]
        self.values: list[list[float]] = [[] for _ in records]
        self.repeats: list[bool] = []
        self.goals: dict[int, Floats] = {}

    def shoot(self, index: int, step: Step) -> None:
        rolling = np.flatnonzero((self.starts <= index) & (index < self.ends)).tolist()
        for row in rolling:
            world, slot = self._place(row)
            self.bodies[row].append(self.sim.task.bodies[world].copy())
            if isinstance(self.sim.task, Traffic):
                drivers = self.sim.task.crowd.drivers
                self.goals[row] = np.array([drivers[f"goal_{axis}"][world, slot] for axis in "xy"])
        if self.policy is None or not (len(rolling) or self.policy.state_size):
            return
        obs = {key: rows[self.agents] for key, rows in step.obs.items()}
        decision = self.policy.forward(obs, self.state)
        self.state = decision.state
        if decision.value is None:
            self.policy = None
            return
        for row in rolling:
            recorded = self.records[row].actions[index]
            self.repeats.append(np.allclose(decision.action[row], recorded, atol=1e-3))
            self.values[row].append(float(decision.value[row]))

    def clips(self, origins: Floats) -> dict[EpisodeRecord, Clip]:
        clips = {}
        is_ours = self.departs or sum(self.repeats) >= _REPEATED * len(self.repeats)
        for row, record in enumerate(self.records):
            bodies, slot = np.stack(self.bodies[row]), self._place(row)[1]
            frames = np.stack([bodies[name].astype(float) for name in _FIELDS], axis=-1)
            frames[..., :2] += origins[row]
            frames[~bodies["present"]] = np.nan
            near = _with_ending(frames[:, _nearest(frames, slot)], 3)
            values = np.array(self.values[row]) if self.policy and is_ours else None
            goal = self.goals[row] + origins[row] if row in self.goals else None
            speeds = bodies["speed"][:, slot]
            clips[record] = Clip(int(self.starts[row]), near, speeds, values, goal)
        return clips

    def _place(self, row: int) -> tuple[int, int]:
        return divmod(int(self.agents[row]), self.sim.task.slots)


def _nearest(frames: Floats, slot: int) -> list[int]:
    """The agent, then the bodies that came nearest to it."""
    distances = np.linalg.norm(frames[..., :2] - frames[:, [slot], :2], axis=-1)
    least = np.nan_to_num(distances, nan=np.inf, posinf=np.inf).min(axis=0)
    others = [int(body) for body in np.argsort(least) if body != slot and least[body] < np.inf]
    return [slot, *others[:_MOST_NEIGHBOURS]]
