"""What an evaluation leaves behind: its copy in the run folder, its records and its video."""

from pathlib import Path

from hairpin.config.loading import config_text
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.stored import keep
from hairpin.policy.base import Policy
from hairpin.render.encoding import check_video_file
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.records import write_records


def check_outputs(
    evaluator: Evaluator, source: PolicySource, records: Path | None, video: Path | None
) -> None:
    """Raise InputError now for what could not be written, or would overwrite something else."""
    if not evaluator.request.group.is_rank_zero:
        return
    if _run_of(source):
        config_text(evaluator.config)  # refuses now what could not be kept later
    if records and video and records.resolve() == video.resolve():
        raise InputError(f"The records and the video cannot both be {video}.")
    if video:
        check_video_file(video)
        evaluator.check_video()
    if records:
        check_output(records, "records")


def write_outputs(
    result: Evaluation,
    evaluator: Evaluator,
    source: PolicySource,
    records: Path | None,
    video: Path | None,
) -> None:
    if not evaluator.request.group.is_rank_zero:
        return
    if run := _run_of(source):
        keep(result, evaluator.config, run.path)
    if records:
        write_records(records, result.records, evaluator.config.world)
    if video:
        _film(video, result, evaluator)


def _film(video: Path, result: Evaluation, evaluator: Evaluator) -> None:
    # Matplotlib is slow to import.
    from hairpin.render.video import choose_clips, render_driving, render_gym_env

    if evaluator.config.env.id:
        render_gym_env(video, result.records[0], evaluator.config.env)
    else:
        config, clips = evaluator.config, choose_clips(result.records, evaluator.config.video.tiles)
        render_driving(video, clips, evaluator.scenes, config.sim, config.video, evaluator.policy)


def _run_of(source: PolicySource) -> RunFolder | None:
    """The run that keeps the evaluations of a policy, if the policy is named by one."""
    return (
        run if not isinstance(source, Policy) and (run := RunFolder(source)).best.exists() else None
    )
