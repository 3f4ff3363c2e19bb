"""What an evaluation leaves behind: its copy in the run folder, its records and its video."""

from pathlib import Path

from hairpin.errors import InputError
from hairpin.evaluation.records import write_records
from hairpin.evaluation.result import Evaluation
from hairpin.experiment.exams.exam import Exam, PolicySource
from hairpin.experiment.kept import keep
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups.reading import config_text
from hairpin.outputs import check_output
from hairpin.policy.base import Policy
from hairpin.report.video import check_video_file


def check_outputs(
    exam: Exam, source: PolicySource, records: Path | None, video: Path | None
) -> None:
    """Raise InputError now for what could not be written, or would overwrite something else."""
    if not exam.request.team.leads:
        return
    if _run_of(source):
        config_text(exam.config)  # refuses now what could not be kept later
    if records and video and records.resolve() == video.resolve():
        raise InputError(f"The records and the video cannot both be {video}.")
    if video:
        check_video_file(video)
        exam.check_video()
    if records:
        check_output(records, "records")


def write_outputs(
    result: Evaluation, exam: Exam, source: PolicySource, records: Path | None, video: Path | None
) -> None:
    if not exam.request.team.leads:
        return
    if run := _run_of(source):
        keep(result, exam.config, run.path)
    if records:
        write_records(records, result.records, exam.config.world)
    if video:
        _film(video, result, exam)


def _film(video: Path, result: Evaluation, exam: Exam) -> None:
    # Matplotlib is slow to import.
    from hairpin.report.film import choose_clips, film_driving, film_gym_env

    if exam.config.env.id:
        film_gym_env(video, result.records[0], exam.config.env)
    else:
        config, clips = exam.config, choose_clips(result.records, exam.config.video.tiles)
        film_driving(video, clips, exam.scenes, config.sim, config.video, exam.policy)


def _run_of(source: PolicySource) -> RunFolder | None:
    """The run that keeps the evaluations of a policy, if the policy is named by one."""
    return (
        run if not isinstance(source, Policy) and (run := RunFolder(source)).best.exists() else None
    )
