"""The video with which a run ends: its best weights, in the episodes that its page rests on."""

from pathlib import Path

from hairpin.errors import InputError
from hairpin.experiment.evidence import Inquiry
from hairpin.experiment.setups.config import Config
from hairpin.outputs import check_output

VIDEO = "video.mp4"
_FEWEST_SECONDS, _MOST_SECONDS = 2.0, 20.0
_SHARE_OF_RUN = 1 / 8  # filming is some 5 times as fast as the video, so this costs a run 3 %


def ends_with_video(config: Config) -> bool:
    """Say whether a run is filmed. A Gymnasium environment is only if a job films it too."""
    if config.is_gym or "render" in config.schedule:
        return "render" in config.jobs
    return config.background.mode != "off" and not config.is_remote


def write_closing_video(inquiry: Inquiry) -> Path:
    """Film recorded episodes in this process, at its own priority, so that it cannot starve."""
    from hairpin.report.film import choose_clips, film_driving, film_gym_env  # slow to import

    run, evidence = inquiry.run, inquiry.evidence
    if evidence is None or not evidence.records:
        raise InputError("Its best checkpoint has been neither tested nor validated.")
    check_output(path := run.path / VIDEO, "video")
    config = inquiry.world
    if config.is_gym:
        film_gym_env(path, evidence.records[0], config.env)
        return path
    trained = max((row.get("time/time_elapsed", 0) for row in run.read_metrics()), default=0)
    seconds = min(max(_SHARE_OF_RUN * trained, _FEWEST_SECONDS), _MOST_SECONDS)
    settings = config.video.model_copy(update={"seconds": config.video.seconds or seconds})
    clips = choose_clips(evidence.records, settings.tiles)
    scenes = inquiry.scenes_of([clip.followed for clip in clips])
    film_driving(path, clips, scenes, config.sim, settings, run.load_best(inquiry.trust_code))
    return path
