"""What an evaluation leaves behind: its copy in the run folder, its records and its video."""

from pathlib import Path

from hairpin.errors import InputError
from hairpin.evaluation.records import write_records
from hairpin.evaluation.result import Evaluation
from hairpin.experiment.kept import keep
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.trials import PolicySource, Trial
from hairpin.files import check_writable
from hairpin.policy.base import Policy
from hairpin.report.film import choose_clips, film_driving, film_gym_env


def check_outputs(trial: Trial, records: str | Path | None, video: str | Path | None) -> None:
    if records and video and Path(records).resolve() == Path(video).resolve():
        raise InputError(f"The records and the video cannot both be {video}.")
    for path in filter(None, [records, video]):
        check_writable(Path(path))
    if video:
        trial.check_video()


def write_outputs(
    result: Evaluation,
    trial: Trial,
    source: PolicySource,
    records: str | Path | None,
    video: str | Path | None,
) -> None:
    if not isinstance(source, Policy) and (run := RunFolder(source)).best.exists():
        keep(result, trial.config, run.path)
    if records:
        write_records(Path(records), result.records, trial.config.world)
    if video and trial.config.env.id:
        film_gym_env(Path(video), result.records[0], trial.config.env)
    elif video:
        config, clips = trial.config, choose_clips(result.records, trial.config.video.tiles)
        film_driving(Path(video), clips, trial.scenes, config.sim, config.video, trial.policy)
