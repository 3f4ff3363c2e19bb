"""Finding a recorded episode, checking that it plays out the same, and filming it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hairpin.arrays import Pixels
from hairpin.errors import HairpinError, InputError
from hairpin.evaluation.playback import departure
from hairpin.evaluation.records import EpisodeRecord, joint_actions, read_records
from hairpin.experiment.config import Config
from hairpin.experiment.kept import (
    CONFIG,
    RECORDS,
    SCORES,
    KeptEvaluation,
    kept_evaluations,
    scenes_of,
)
from hairpin.experiment.loading import make_environment
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups import load_config, overridden
from hairpin.experiment.training import Paths
from hairpin.files import check_writable
from hairpin.policy.checkpoint import untrusted_code
from hairpin.report.dashboard import Dashboard
from hairpin.report.film import check_filmable, film_gym_env
from hairpin.report.video import write_video
from hairpin.sim.simulator import Simulator


@dataclass(frozen=True)
class Replay:
    record: EpisodeRecord
    source: Path
    """The file that holds the record."""
    video: Path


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
    """Film an episode of a run's latest evaluation, an evaluation's folder, or a records file.

    The video follows `agent`, by default the first that failed, and is put beside the records
    unless named. An episode that does not play out exactly as recorded raises HairpinError.
    """
    source = _records_file(Path(run).expanduser())
    together = _episode(read_records(source), episode, source)
    record = _followed(together, agent)
    if not len(record.actions):
        raise InputError(f"{source} holds the scores of whole scenes, and no actions to replay.")
    changes = {**(overrides or {}), **({} if maps is None else {"maps.test": maps})}
    config = _config(source, setup, changes, trust_code)
    name = f"episode-{episode}" + (f"-agent-{record.agent}" if len(together) > 1 else "")
    path = Path(video) if video else source.with_name(f"{name}.mp4")
    if path.resolve() == source.resolve():
        raise InputError(f"The video would overwrite the records in {source}.")
    if bool(config.env.id) == bool(record.fingerprint):
        raise InputError(f"{source} was recorded in another environment. Name its --setup.")
    # No more maps are generated than there are episodes.
    scenes = scenes_of(together, overridden(config, {"evaluation.episodes": episode + 1}))
    check_writable(path)
    if config.env.id:
        check_filmable(config.env)

    with closing(make_environment(config, scenes, 1)) as env:
        if cause := departure(env, together):
            raise HairpinError(
                f"Episode {episode} does not play out as recorded: {cause}. The settings or the "
                "version differ, or the environment does not repeat itself for a seed."
            )
        if isinstance(env, Simulator):
            write_video(path, _frames(env, record, together), 1 / env.step_seconds)
        else:
            film_gym_env(path, record, config.env)
    return Replay(record, source, path)


def _frames(
    sim: Simulator, record: EpisodeRecord, together: Sequence[EpisodeRecord]
) -> Iterator[Pixels]:
    """Every step of one agent's episode, then its outcome for a second."""
    step, dashboard = sim.reset([record.seed], [0]), Dashboard(sim, record)
    for index in range(len(record.actions)):
        yield (frame := dashboard.frame(step.obs, index))
        step = sim.step(joint_actions(together, index, sim.num_agents))
    yield from [dashboard.with_outcome(frame)] * round(1 / sim.step_seconds)


def _records_file(path: Path) -> Path:
    if path.is_file():
        return path
    if (path / RECORDS).is_file():
        return path / RECORDS
    if not KeptEvaluation(path).has_episodes:
        return path / SCORES
    if kept := [each for each in kept_evaluations(path) if each.has_episodes]:
        return kept[-1].folder / RECORDS
    RunFolder(path).read_config()
    raise InputError(f"{path} has no evaluation to replay. Make one with `hairpin eval`.")


def _episode(records: Sequence[EpisodeRecord], episode: int, source: Path) -> list[EpisodeRecord]:
    if together := [record for record in records if record.episode == episode]:
        return together
    held = f"{records[0].episode} to {records[-1].episode}" if records else "none"
    raise InputError(f"There is no episode {episode} in {source}, which has {held}.")


def _followed(together: Sequence[EpisodeRecord], agent: int | None) -> EpisodeRecord:
    if agent is None:
        return next((record for record in together if record.success is False), together[0])
    by_slot = {record.agent: record for record in together}
    if agent not in by_slot:
        raise InputError(f"That episode has no agent {agent}, only {', '.join(map(str, by_slot))}.")
    return by_slot[agent]


def _config(
    source: Path, setup: str | Path | None, changes: Mapping[str, Any], trust_code: bool
) -> Config:
    if setup is not None or source.name != RECORDS or not source.with_name(CONFIG).exists():
        return load_config(setup or "race", changes)
    stored = KeptEvaluation(source.parent).config
    config = overridden(stored, {"threads": None, **changes})
    for reference in config.imported_code:
        if reference in stored.imported_code and not trust_code:
            raise untrusted_code(str(source.parent), reference)
    return config
