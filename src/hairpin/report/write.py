"""Writing the report of runs or a sweep, and the video with which a run ends."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from hairpin.config.schema import Config
from hairpin.config.video import PANEL_WIDTH, WIDTH, VideoSettings
from hairpin.errors import HairpinError, InputError
from hairpin.files import write_atomically
from hairpin.maps.scene import Scene
from hairpin.render import video
from hairpin.report.headline import RunResults
from hairpin.report.page import render_page
from hairpin.report.sweep import render_sweep
from hairpin.report.wording import Summary
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.sweep_folder import SweepFolder

logger = logging.getLogger("hairpin")

REPORT, VIDEO = "report.html", "video.mp4"
_FEWEST_SECONDS, _MOST_SECONDS = 2.0, 20.0
_STEPS_A_SECOND = 10_000  # of a usual run, to tell its length from a budget of steps
_SHARE_OF_RUN = 1 / 8  # a video is made a few times as fast as it plays, so this costs little


def write_report(
    runs: str | Path | Sequence[str | Path],
    path: str | Path | None = None,
    *,
    trust_code: bool = False,
) -> Path:
    """Write one page on runs or a sweep: by default `report.html` in it, or here for several."""
    given = [runs] if isinstance(runs, str | Path) else runs
    folders = list({(run := RunFolder(each)).path.resolve(): run for each in given}.values())
    if not folders:
        raise InputError("Name at least one run to report on.")
    sweeps = [sweep for run in folders if (sweep := SweepFolder(run.path)).exists]
    if sweeps and len(folders) > 1:
        raise InputError(f"{sweeps[0].path} is a sweep, which needs a page to itself.")
    results = [] if sweeps else [RunResults(x, x.read_config(), trust_code) for x in folders]
    page = Path(path or (folders[0].path / REPORT if len(folders) == 1 else REPORT)).expanduser()
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the name of a report must end in .html.")
    if sweeps:
        return write_sweep_report(sweeps[0], sweeps[0].read_summary(), page)
    return _write_page(page, lambda: render_page(results))


def write_sweep_report(sweep: SweepFolder, summary: Summary, page: Path | None = None) -> Path:
    return _write_page(page or sweep.path / REPORT, lambda: render_sweep(sweep, summary))


def write_final_report(run: RunFolder, config: Config, validation_maps: Sequence[Scene]) -> None:
    """Write the video and the page of a run that this process trained.

    No failure here may cost the run's result, nor may the video's cost the page.
    """
    results = RunResults(run, config, True, validation_maps)
    try:
        if ends_with_video(config):
            _attempt("video", lambda: write_final_video(results))
        _attempt("report", lambda: _write_page(run.path / REPORT, lambda: render_page([results])))
    except KeyboardInterrupt:
        logger.warning("The run is saved, without its report. `hairpin report` writes one.")


def ends_with_video(config: Config) -> bool:
    """Say whether a run ends with a video. A Gymnasium run does only if it schedules videos."""
    can = config.env.capabilities
    if not can.has_maps or "render" in config.schedule:
        return "render" in config.jobs
    return config.background.mode != "off" and can.can_replay


def write_final_video(results: RunResults) -> Path:
    """Show the headline's episodes. It runs here, since a background job could starve."""
    headline = results.headline
    if headline is None or not headline.records:
        raise InputError("Its best checkpoint has been neither tested nor validated.")
    check_output(path := results.run.path / VIDEO, "video")
    config = results.config_of(headline)
    if not config.env.capabilities.has_maps:
        video.render_gym_env(path, headline.records[0], config.env)
        return path
    settings = video_settings(results.config)
    clips = video.choose_clips(headline.records, settings.tiles)
    scenes = results.find_scenes(headline, [clip.followed for clip in clips])
    video.render_driving(path, clips, scenes, config.sim, settings, results.policy)
    return path


def video_settings(config: Config) -> VideoSettings:
    """Keep the video in proportion to the run, in whatever the settings leave open."""
    budget = 60 * config.minutes if config.minutes else (config.steps or 0) / _STEPS_A_SECOND
    given, seconds = config.video, _SHARE_OF_RUN * budget
    changes = {"seconds": given.seconds or min(max(seconds, _FEWEST_SECONDS), _MOST_SECONDS)}
    has_default_layout = given.tiles == VideoSettings().tiles and given.tile_width is None
    if seconds < _FEWEST_SECONDS and has_default_layout:
        changes |= {"tiles": 1, "tile_width": WIDTH + PANEL_WIDTH}
    return given.model_copy(update=changes)


def _attempt(output: str, write: Callable[[], Path]) -> None:
    try:
        logger.info("%s: %s", output.capitalize(), write())
    except (HairpinError, OSError) as error:
        logger.warning("The run is saved, without its %s. %s", output, error)
    except Exception:
        logger.exception("The run is saved, without its %s.", output)


def _write_page(page: Path, render: Callable[[], str]) -> Path:
    check_output(page, "report")
    write_atomically(page, render().encode(errors="replace"))  # file names need not be Unicode
    return page
