"""The video with which a run ends: its best weights, in the episodes that its page rests on."""

from pathlib import Path

from hairpin.config.schema import Config
from hairpin.config.video import PANEL_WIDTH, WIDTH, VideoSettings
from hairpin.errors import InputError
from hairpin.loading.policies import load_best
from hairpin.report.headline import Inquiry
from hairpin.runs.outputs import check_output

VIDEO = "video.mp4"
_FEWEST_SECONDS, _MOST_SECONDS = 2.0, 20.0
_STEPS_A_SECOND = 10_000  # of a usual run, to tell its length from a budget of steps
_SHARE_OF_RUN = 1 / 8  # filming is some 5 times as fast as the video, so this costs a run 3 %


def ends_with_video(config: Config) -> bool:
    """Say whether a run is filmed. A Gymnasium environment is only if a job films it too."""
    if config.is_gym or "render" in config.schedule:
        return "render" in config.jobs
    return config.background.mode != "off" and not config.is_remote


def write_closing_video(inquiry: Inquiry) -> Path:
    """Film recorded episodes in this process, at its own priority, so that it cannot starve."""
    from hairpin.render.video import choose_clips, render_driving, render_gym_env  # slow to import

    run, evidence = inquiry.run, inquiry.evidence
    if evidence is None or not evidence.records:
        raise InputError("Its best checkpoint has been neither tested nor validated.")
    check_output(path := run.path / VIDEO, "video")
    config = inquiry.world
    if config.is_gym:
        render_gym_env(path, evidence.records[0], config.env)
        return path
    settings = video_settings(inquiry.config)
    clips = choose_clips(evidence.records, settings.tiles)
    scenes = inquiry.scenes_of([clip.followed for clip in clips])
    render_driving(path, clips, scenes, config.sim, settings, load_best(run, inquiry.trust_code))
    return path


def video_settings(config: Config) -> VideoSettings:
    """Keep the video in proportion to the run, in whatever the settings leave open."""
    budget = 60 * config.minutes if config.minutes else (config.steps or 0) / _STEPS_A_SECOND
    given, seconds = config.video, _SHARE_OF_RUN * budget
    changes = {"seconds": given.seconds or min(max(seconds, _FEWEST_SECONDS), _MOST_SECONDS)}
    if seconds < _FEWEST_SECONDS and (given.tiles, given.tile_width) == (
        VideoSettings().tiles,
        None,
    ):
        changes |= {"tiles": 1, "tile_width": WIDTH + PANEL_WIDTH}
    return given.model_copy(update=changes)
