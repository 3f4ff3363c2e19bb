"""Videos of the very episodes that were measured, replayed from their records."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import gymnasium
import numpy as np

from hairpin.arrays import Array, Pixels
from hairpin.envs.gym_batch import EnvSettings, make_gym_env
from hairpin.errors import InputError
from hairpin.evaluation.records import EpisodeRecord
from hairpin.maps.scene import Scene
from hairpin.report.dashboard import Dashboard
from hairpin.report.video import write_video
from hairpin.sim.settings import SimSettings
from hairpin.sim.simulator import Simulator

_FAILURES_SHOWN, _SECONDS_BEFORE_FAILURE, _SECONDS_HELD = 2, 6.0, 1.0


def film_driving(
    path: Path, records: Sequence[EpisodeRecord], scenes: Sequence[Scene], settings: SimSettings
) -> None:
    """The last seconds of the first failures, then the whole of the first success."""
    failures = [record for record in records if not record.success][:_FAILURES_SHOWN]
    successes = [record for record in records if record.success][:1]
    by_content = {scene.fingerprint: scene for scene in scenes}
    clips = (
        _clip(record, records, by_content[record.fingerprint], settings)
        for record in failures + successes
    )
    write_video(path, chain.from_iterable(clips), 1 / settings.step_seconds)


def _clip(
    record: EpisodeRecord, records: Sequence[EpisodeRecord], scene: Scene, settings: SimSettings
) -> Iterator[Pixels]:
    together = [each for each in records if each.episode == record.episode]
    steps = len(record.actions)
    shown = steps if record.success else round(_SECONDS_BEFORE_FAILURE / settings.step_seconds)
    with Simulator([scene], settings, worlds=1) as sim:
        step, dashboard = sim.reset([record.seed], [0]), Dashboard(sim, record)
        for index in range(steps):
            if index >= steps - max(shown, 1):
                yield (frame := dashboard.frame(step.obs, index))
            step = sim.step(joint_actions(together, index, sim.num_agents))
    yield from [dashboard.with_outcome(frame)] * round(_SECONDS_HELD / settings.step_seconds)


def joint_actions(together: Sequence[EpisodeRecord], step: int, agents: int) -> Array:
    """[agents, ...] what the agents of one episode did at one step; zeros for those gone."""
    actions = np.zeros((agents, *together[0].actions.shape[1:]), together[0].actions.dtype)
    for record in together:
        if step < len(record.actions):
            actions[record.agent] = record.actions[step]
    return actions


def check_filmable(settings: EnvSettings) -> None:
    """Raise InputError unless a Gymnasium environment can draw itself."""
    with make_gym_env(settings, render_mode="rgb_array") as env:
        env.reset(seed=0)
        try:
            frame: object = env.render()
        except (gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            raise InputError(f"{settings.id} cannot draw a video: {error!r}") from error
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{settings.id} cannot draw a video: it has no 'rgb_array' render mode.")


def film_gym_env(path: Path, record: EpisodeRecord, settings: EnvSettings) -> None:
    with make_gym_env(settings, render_mode="rgb_array") as env:

        def frames() -> Iterator[Pixels]:
            env.reset(seed=record.seed)
            for action in record.actions:
                yield np.asarray(env.render())
                env.step(action)

        write_video(path, frames(), env.metadata.get("render_fps", 30))
