"""Gathering what run folders hold, finished or not, into one page."""

import logging
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from hairpin.config.schema import Config
from hairpin.errors import HairpinError, InputError
from hairpin.files import write_atomically
from hairpin.formats import FORMAT, read_json
from hairpin.maps.scene import Scene
from hairpin.report.curves import curves_of
from hairpin.report.data import RunData, Summary
from hairpin.report.final_video import ends_with_video, write_closing_video
from hairpin.report.headline import Inquiry
from hairpin.report.page import render_page, render_sweep
from hairpin.report.sweep_sharing import shareable_sweep
from hairpin.report.wording import gaps
from hairpin.runs.folder import RunFolder
from hairpin.runs.outputs import check_output
from hairpin.runs.sweep_folder import SweepFolder
from hairpin.sharing import FOLDER, shareable, shareable_command, shareable_text

logger = logging.getLogger("hairpin")

REPORT = "report.html"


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
    inquiries = [] if sweeps else [Inquiry(x, x.read_config(), trust_code) for x in folders]
    page = Path(path or (folders[0].path / REPORT if len(folders) == 1 else REPORT)).expanduser()
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{page}: the name of a report must end in .html.")
    if sweeps:
        return write_sweep_report(sweeps[0], sweeps[0].read_summary(), page)
    return _write_on_runs(inquiries, page)


def write_sweep_report(sweep: SweepFolder, summary: Summary, page: Path | None = None) -> Path:
    page = page or sweep.path / REPORT
    check_output(page, "report")
    config = read_json(sweep.definition_file).get("config", {})
    shared = shareable_sweep(summary, config, [sweep.path])
    return _write(page, render_sweep(sweep.path.resolve().name, _folder_name(sweep.path), shared))


def write_final_report(run: RunFolder, config: Config, validation_maps: Sequence[Scene]) -> None:
    """Write the video and the page of a run that this process trained.

    No failure here may cost the run's result, nor may the video's cost the page.
    """
    inquiry = Inquiry(run, config, True, validation_maps)
    try:
        if ends_with_video(config):
            _attempt("video", partial(write_closing_video, inquiry))
        _attempt("report", partial(_write_on_runs, [inquiry], run.path / REPORT))
    except KeyboardInterrupt:
        logger.warning("The run is saved, without its report. `hairpin report` writes one.")


def _attempt(output: str, write: Callable[[], Path]) -> None:
    try:
        logger.info("%s: %s", output.capitalize(), write())
    except (HairpinError, OSError) as error:
        logger.warning("The run is saved, without its %s. %s", output, error)
    except Exception:
        logger.exception("The run is saved, without its %s.", output)


def _write_on_runs(inquiries: Sequence[Inquiry], page: Path) -> Path:
    check_output(page, "report")
    names = _names([each.run for each in inquiries])
    return _write(page, render_page([_gather(*x) for x in zip(inquiries, names, strict=True)]))


def _write(page: Path, text: str) -> Path:
    write_atomically(page, text.encode(errors="replace"))  # file names need not be Unicode
    return page


def _gather(inquiry: Inquiry, name: str) -> RunData:
    """All that the page is told passes through here, and loses its secrets and absolute paths."""
    run, config, facts = inquiry.run, inquiry.config, inquiry.run.read_facts()
    settings, folder = config.model_dump(mode="json"), _folder_name(run.path)
    clean = partial(shareable_text, settings=settings, paths=[run.path])
    rows, evidence = run.read_metrics(inquiry.gaps.append), inquiry.replayed_evidence()

    def shared(summary: Summary) -> dict[str, Any]:
        texts: dict[str, Any] = {"notes": list(map(clean, summary.get("notes", [])))}
        if "verdict" in summary:
            texts["verdict"] = summary["verdict"] | {"gaps": list(map(clean, gaps(summary)))}
        return dict(shareable({**summary, **texts}))

    stated = shareable(config.model_dump(mode="json", exclude_none=True))
    command = facts.get("command") or shlex.join(["hairpin", "train", f"{folder}/config.toml"])
    return RunData(
        name=name,
        folder=folder,
        config=shareable(settings),
        config_text=tomli_w.dumps({"format": FORMAT} | stated),
        versions=facts.get("versions", {}),
        command=_shared_command(command, settings),
        curves=curves_of(rows),
        finished=inquiry.finished,
        best=inquiry.provenance.best,
        evidence=evidence
        and replace(
            evidence, summary=shared(evidence.summary), overrides=shareable(evidence.overrides)
        ),
        evaluations=[
            replace(each, summary=shared(each.summary), overrides=shareable(each.overrides))
            for each in inquiry.evaluations.values()
        ],
        conclusion=(conclusion := inquiry.conclusion) and shared(conclusion),
        gaps=list(dict.fromkeys(map(clean, inquiry.gaps))),
    )


def _shared_command(command: str, settings: Any) -> str:
    """A command with nothing to hide stays as it was typed."""
    try:
        shared = shareable_command(command, settings)
    except ValueError:  # an edit has left a quote open
        return shareable_text(command, settings)
    return command if shlex.split(shared) == shlex.split(command) else shared


def _folder_name(path: Path) -> str:
    return f"{FOLDER}/{path.resolve().name}" if path.is_absolute() else path.as_posix()


def _names(runs: Sequence[RunFolder]) -> list[str]:
    """The folders' names, with as many of their parents as it takes to tell them apart."""
    parts = [run.path.resolve().parts[1:] for run in runs]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    return [str(Path(*each[-depth:])) for each in parts]
