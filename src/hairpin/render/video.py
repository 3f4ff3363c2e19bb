"""Videos of the very episodes that were measured, replayed from their records."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np

from hairpin.arrays import Pixels
from hairpin.config.env import EnvSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.video import VideoSettings
from hairpin.envs.gym_batch import make_gym_env
from hairpin.errors import InputError
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scene import Scene
from hairpin.policy.base import Decision, Policy
from hairpin.render.dashboard import FAULTS, TILE_WIDTH, Dashboard, first_failure
from hairpin.render.encoding import write_video
from hairpin.runs.records import EpisodeRecord, joint_actions
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation

_SECONDS_HELD, _SECONDS_AFTER_FAILURE = 1.5, 2.0
_PANEL_SECONDS = 0.2  # between readings in a grid, where more could not be taken in


class Clip(NamedTuple):
    followed: EpisodeRecord
    together: Sequence[EpisodeRecord]  # all the agents of its episode

    def steps(self, seconds: float | None, step_seconds: float) -> range:
        """Choose the steps to show: `seconds` up to just after a failure, or else the first."""
        length = len(self.followed.actions)
        if seconds is None:
            return range(length)
        count = math.ceil(min(seconds / step_seconds, length))
        failure = first_failure(self.followed)
        after = min(round(_SECONDS_AFTER_FAILURE / step_seconds), count // 3)
        stop = count if failure is None else min(max(failure + 1 + after, count), length)
        return range(stop - count, stop)


def most_telling(together: Sequence[EpisodeRecord]) -> EpisodeRecord:
    """Choose the agent of an episode that failed first, or else the one that went furthest."""

    def rank(record: EpisodeRecord) -> tuple[float, float]:
        failure = first_failure(record)
        return math.inf if failure is None else failure, -record.totals.get("distance", 0.0)

    return min(together, key=rank)


def choose_clips(records: Sequence[EpisodeRecord], most: int) -> list[Clip]:
    """Choose infractions, then other failures, and as the last of several any clean episode."""
    episodes = defaultdict(list)
    for record in records:
        episodes[record.episode].append(record)
    clips = [Clip(most_telling(together), together) for together in episodes.values()]
    failed = [clip for clip in clips if first_failure(clip.followed) is not None]
    failed.sort(key=lambda clip: not any(map(clip.followed.count, FAULTS)))
    clean = [clip for clip in clips if first_failure(clip.followed) is None]
    return (failed[: most - bool(clean and most > 1)] + clean)[:most]


def render_driving(
    path: Path,
    clips: Sequence[Clip],
    scenes: Sequence[Scene],
    sim_settings: SimSettings,
    settings: VideoSettings,
    policy: Policy | None = None,
) -> None:
    """Replay clips side by side. `policy` only gives distributions, values and waypoints."""
    by_content = {entry.fingerprint: entry for entry in entries_of(scenes)}
    shown = LazyScenes(by_content[clip.followed.fingerprint] for clip in clips)
    cropped = policy is not None and policy.view == sim_settings.camera.view
    with Simulator(shown, sim_settings, worlds=len(clips), threads=1, policy_frames=cropped) as sim:
        write_video(path, _TiledReplay(sim, clips, settings, policy).frames(), 1 / sim.step_seconds)


class _TiledReplay:
    """Replays one clip in each world of a simulator."""

    def __init__(
        self, sim: Simulator, clips: Sequence[Clip], settings: VideoSettings, policy: Policy | None
    ) -> None:
        self.sim, self.clips, self.policy = sim, clips, policy
        self.step = sim.reset([clip.followed.seed for clip in clips], range(len(clips)))
        self.spans = [clip.steps(settings.seconds, sim.step_seconds) for clip in clips]
        zoom = (settings.tile_width or TILE_WIDTH * (1 + (len(clips) == 1))) / TILE_WIDTH
        self.tiles = [Dashboard(sim, w, x.followed, settings, zoom) for w, x in enumerate(clips)]
        followed, everyone = [tile.agent for tile in self.tiles], list(range(sim.num_agents))
        self.asked = followed if policy and policy.only_observes else everyone
        self.memory = np.zeros((len(self.asked), policy.state_size if policy else 0), np.float32)
        if policy:
            policy.bind(sim)

    def frames(self) -> Iterator[Pixels]:
        """Yield RGBA, in the same array each time. A finished tile keeps its last picture."""
        columns, (height, width) = math.ceil(math.sqrt(len(self.tiles))), self.tiles[0].shape
        rows = math.ceil(len(self.tiles) / columns)
        frame = np.zeros((rows * height, columns * width, 4), np.uint8)
        cells = frame.reshape(rows, height, columns, width, 4).swapaxes(1, 2)
        pause = max(round(_PANEL_SECONDS / self.sim.step_seconds), 1) if columns > 1 else 1
        self._skip_to_clips()
        for count in range(max(map(len, self.spans))):
            playing = [w for w, span in enumerate(self.spans) if count < len(span)]
            indices = [span.start + count for span in self.spans]
            fresh = [
                w for w in playing if count % pause == 0 or self.tiles[w].is_eventful(indices[w])
            ]
            decision = self._decide(playing) if fresh or self.memory.size else None
            policy = self.policy
            plans = (
                policy.waypoints(self._observations()) if policy and policy.waypoint_times else {}
            )
            for world in playing:
                tile, own = self.tiles[world], {name: x[world] for name, x in plans.items()}
                if decision and tile.agent in decision.trajectories:
                    own = {"final": decision.trajectories[tile.agent]}
                tile.show_world(self.step, indices[world], own)
                if world in fresh:
                    tile.show_decision(indices[world], decision, self.asked.index(tile.agent))
            self._advance(indices)
            for world in playing:
                tile = self.tiles[world]
                earned = tile.add_rewards(self.step)
                if world in fresh:
                    tile.panel.show_rewards(earned, tile.returns)
                if indices[world] == len(tile.record.actions) - 1:
                    tile.show_outcome()
                tile.copy_to(cells[divmod(world, columns)], with_panel=world in fresh)
            yield frame
        yield from [frame] * round(_SECONDS_HELD / self.sim.step_seconds)

    def _skip_to_clips(self) -> None:
        """Bring each world, and the policy's memory of it, to the first step of its clip."""
        worlds, memory = self.sim.snapshot(), self.memory.copy()
        asked_in = np.array(self.asked) // self.sim.task.slots
        for index in range(max(span.start for span in self.spans)):
            if memory.size:
                self._decide([w for w, span in enumerate(self.spans) if index < span.start])
            self._advance([index] * len(self.clips))
            for world, span in enumerate(self.spans):
                if index < span.start:
                    self.tiles[world].add_rewards(self.step)
                if index + 1 == span.start:
                    worlds[world] = self.sim.snapshot()[world]
                    memory[asked_in == world] = self.memory[asked_in == world]
        self.step, self.memory = self.sim.restore(worlds), memory

    def _decide(self, worlds: Sequence[int]) -> Decision | None:
        if self.policy is None:
            return None
        followed = [self.tiles[world].agent for world in worlds]
        self.policy.attend_to(np.isin(np.arange(self.sim.num_agents), followed))
        decision = self.policy.forward(self._observations(), self.memory)
        self.memory = decision.state
        # Imitation leaves the value head as it was first drawn.
        is_cloned = (self.policy.setup or {}).get("algorithm") == "imitate"
        return replace(decision, value=None) if is_cloned else decision

    def _observations(self) -> Observation:
        return {key: rows[self.asked] for key, rows in self.step.obs.items()}

    def _advance(self, indices: Sequence[int]) -> None:
        pairs, slots = zip(self.clips, indices, strict=True), self.sim.task.slots
        actions = [joint_actions(clip.together, index, slots) for clip, index in pairs]
        self.step = self.sim.step(np.concatenate(actions))


def check_renderable(settings: EnvSettings) -> None:
    """Raise InputError unless a Gymnasium environment can draw itself."""
    with make_gym_env(settings, render_mode="rgb_array") as env:
        env.reset(seed=0)
        try:
            frame: object = env.render()
        except (gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            raise InputError(f"{settings.id} cannot draw a video: {error!r}") from error
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{settings.id} cannot draw a video: it has no 'rgb_array' render mode.")


def render_gym_env(path: Path, record: EpisodeRecord, settings: EnvSettings) -> None:
    with make_gym_env(settings, render_mode="rgb_array") as env:

        def frames() -> Iterator[Pixels]:
            env.reset(seed=record.seed)
            for action in record.actions:
                yield np.asarray(env.render())
                env.step(action)

        write_video(path, frames(), env.metadata.get("render_fps", 30))
