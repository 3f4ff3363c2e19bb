"""Finding a recorded episode, checking that it plays out the same, and making its video."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.config.loading import apply_overrides, load_config
from hairpin.config.paths import Paths
from hairpin.config.schema import Config
from hairpin.config.trust import check_trust
from hairpin.envs.contract import CANNOT_REPEAT, Environment
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.rollout import Assignment, run_episodes
from hairpin.evaluation.scenes import scenes_of
from hairpin.evaluation.stored import StoredEvaluation, stored_evaluations
from hairpin.formats import SIMULATOR_VERSION, read_json
from hairpin.loading.environments import make_environment
from hairpin.policy.base import Decision, Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.render.encoding import check_video_file
from hairpin.render.video import (
    Clip,
    check_renderable,
    most_telling,
    render_driving,
    render_gym_env,
)
from hairpin.runs.folder import RunFolder
from hairpin.runs.records import (
    UNAVOIDABLE,
    EpisodeRecord,
    joint_actions,
    keep_recorded,
    read_records,
    read_settings,
)
from hairpin.runs.tensor_file import saved_settings

logger = logging.getLogger("hairpin")


@dataclass(frozen=True)
class Replay:
    """This is what `replay` returns."""

    record: EpisodeRecord
    source: Path
    """This file holds the record."""
    video: Path
    difference: str | None = None
    """This says how the episode departs from a record of another version of the simulator."""


def replay(
    run: str | Path,
    episode: int,
    *,
    agent: int | None = None,
    video: str | Path | None = None,
    maps: Paths | None = None,
    setup: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Replay:
    """Make a video of an episode of a run's latest evaluation, an evaluation, or a records file.

    A run that has no evaluation yet gives the episodes on which its best checkpoint was chosen.
    The video follows `agent`, by default the first that failed, and is put beside the records
    unless named. An episode that does not play out exactly as recorded raises HairpinError,
    unless another version of the simulator recorded it. The video then shows its actions.
    """
    source = find_records(Path(run).expanduser(), episode)
    records = read_records(source)
    if not (together := [record for record in records if record.episode == episode]):
        held = f"{records[0].episode} to {records[-1].episode}" if records else "none"
        raise InputError(f"There is no episode {episode} in {source}, which has {held}.")
    by_slot = {record.agent: record for record in together}
    if agent is not None and agent not in by_slot:
        raise InputError(f"That episode has no agent {agent}, only {', '.join(map(str, by_slot))}.")
    record = most_telling(together) if agent is None else by_slot[agent]
    if not len(record.actions):
        raise InputError(f"{source} holds the scores of whole scenes, and no actions to replay.")
    name = f"episode-{episode}" + (f"-agent-{record.agent}" if len(together) > 1 else "")
    path = Path(video).expanduser() if video else source.with_name(f"{name}.mp4")
    if path.resolve() == source.resolve():
        raise InputError(f"The video would overwrite the records in {source}.")
    check_video_file(path)

    best = (_validating_run(source) or RunFolder(source.resolve().parent.parent.parent)).best
    if best.exists():
        check_trust({"network": saved_settings(best).get("network", {})}, best, trust_code)
    changes = {**(overrides or {}), **({} if maps is None else {"maps.test": maps})}
    if setup is None:
        config = apply_overrides(stored_config(source, trust_code), {"threads": None, **changes})
    else:
        config = load_config(setup, changes, trust_code=trust_code)
    if not config.env.capabilities.can_replay:
        raise InputError(f"{source} was driven in {config.env.id}. {CANNOT_REPEAT}.")
    if (has_maps := config.env.capabilities.has_maps) != bool(record.fingerprint):
        raise InputError(f"{source} was recorded in another environment. Name its --setup.")
    # No more maps are generated than there are episodes.
    scenes = scenes_of(together, apply_overrides(config, {"evaluation.episodes": episode + 1}))
    if not has_maps:
        check_renderable(config.env)

    with closing(make_environment(config, scenes, 1)) as env:
        cause = find_difference(env, together)
        if cause and (record.simulator == SIMULATOR_VERSION or find_misfit(env, together)):
            raise HairpinError(
                f"Episode {episode} does not play out as recorded: {cause}. The settings or the "
                "processor differ, or the environment does not repeat itself for a seed."
            )
        policy = _load_driver(env, together, best, trust_code) if has_maps else None
    if has_maps:
        render_driving(path, [Clip(record, together)], scenes, config.sim, config.video, policy)
    else:
        render_gym_env(path, record, config.env)
    return Replay(record, source, path, cause)


def find_difference(env: Environment, together: Sequence[EpisodeRecord]) -> str | None:
    """Say how an episode now differs from the records of its agents, if it does by even one bit.

    `env` has one world, and no map but the episode's.
    """
    if cause := find_misfit(env, together):
        return cause
    plan = [Assignment(together[0].episode, 0, together[0].seed)]
    longest = max(len(record.actions) for record in together)
    again = run_episodes(env, _Playback(together), plan, max_steps=longest)
    again = keep_recorded(again, together)
    if [each.agent for each in again] != [each.agent for each in together]:
        return f"it has {len(again)} agents, not {len(together)}"
    for was, now in zip(together, again, strict=True):
        if len(now.actions) != len(was.actions):
            return f"agent {was.agent} ends after {len(now.actions)} steps, not {len(was.actions)}"
        for name in ("outcome", "events", "episode_return")[was.outcome == UNAVOIDABLE :]:
            if getattr(now, name) != getattr(was, name):
                return f"agent {was.agent} differs in its {name.removeprefix('episode_')}"
        # Totals that observers added are not measured again.
        if changed := [name for name, x in was.totals.items() if now.totals.get(name, x) != x]:
            return f"agent {was.agent} differs in its totals ({', '.join(changed)})"
    return None


class _Playback(Policy):
    def __init__(self, together: Sequence[EpisodeRecord]) -> None:
        self.together, self.steps = together, 0

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        self.steps += 1
        return Decision(joint_actions(self.together, self.steps - 1, len(state)), state)


def find_misfit(env: Environment, together: Sequence[EpisodeRecord]) -> str | None:
    """Say why the recorded actions cannot even be given to `env`, if they cannot."""
    if together[0].actions.shape[1:] != env.action_space.shape:
        return f"the environment takes {env.action_space}, unlike the recorded actions"
    if max(record.agent for record in together) >= env.num_agents:
        return f"the world has room for {env.num_agents} of its {len(together)} agents"
    return None


def _load_driver(
    env: Environment, together: Sequence[EpisodeRecord], checkpoint: Path, trust_code: bool
) -> Policy | None:
    """Load the checkpoint, if it is there and still begins as the records do."""
    if not checkpoint.exists():
        return None
    try:
        policy = load_checkpoint(checkpoint, trust_code=trust_code)
        policy.bind(env)
    except InputError as error:
        logger.info("The video will show no distributions or values. %s", error)
        return None
    actions = policy.act(env.reset([together[0].seed], [0]).obs)
    if all(np.array_equal(actions[each.agent], each.actions[0]) for each in together):
        return policy
    logger.info("The video will show no distributions or values: %s acts otherwise.", checkpoint)
    return None


def find_records(path: Path, episode: int) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such run, evaluation or records.")
    if path.is_file():
        return path
    if (file := StoredEvaluation(path).records_file).is_file():
        return file
    if stored := [each for each in stored_evaluations(path) if each.has_episodes]:
        return stored[-1].records_file
    # What is left is the best checkpoint's wave of validation with the episode, or the nearest.
    run = RunFolder(path)
    size = run.read_config().validation.screen
    ranking = read_json(run.ranking_file) if run.ranking_file.exists() else None
    if not (ranking and ranking["waves"]):
        raise InputError(f"{run.path} has no evaluation to replay. Make one with `hairpin eval`.")
    wave = min(max(episode // size, 0), ranking["waves"] - 1)
    return run.validation_records(ranking["best"], wave)


def _validating_run(source: Path) -> RunFolder | None:
    folder = source.resolve().parent
    run = RunFolder(folder.parent)
    return run if folder == run.validation_folder and run.config_file.exists() else None


def stored_config(source: Path, trust_code: bool) -> Config:
    if settings := read_settings(source):
        config = apply_overrides(settings, {"steps": 1})  # it needs a budget, though none is used
    elif run := _validating_run(source):
        config = run.read_config().for_validation()
    else:
        raise InputError(f"{source} has lost the settings on its first line. Name its --setup.")
    check_trust(config.world, source, trust_code)
    return config
