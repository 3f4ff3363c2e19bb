"""Gathering what run folders hold, finished or not, into one page."""

import logging
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from hairpin.errors import InputError
from hairpin.experiment.evidence import Inquiry
from hairpin.experiment.kept import kept_evaluations
from hairpin.experiment.run_folder import RunFolder
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.reading import config_text
from hairpin.experiment.sweeps.folder import SweepFolder
from hairpin.files import check_writable, write_atomically
from hairpin.maps.scene import Scene
from hairpin.report.page import render_page, render_sweep
from hairpin.report.page.curves import curves_of
from hairpin.report.page.data import RunData, Summary

logger = logging.getLogger("hairpin")

REPORT = "report.html"
_FINAL_SECONDS = 8.0  # of processor time, so that a busy machine gives the same page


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
    check_writable(page)
    if sweeps:
        return write_sweep_report(sweeps[0], sweeps[0].read_summary(), page)
    _write(page, _on_runs(inquiries))
    return page


def write_sweep_report(sweep: SweepFolder, summary: Summary, page: Path | None = None) -> Path:
    page = page or sweep.path / REPORT
    _write(page, render_sweep(sweep.path.resolve().name, str(sweep.path), summary))
    return page


def write_final_report(run: RunFolder, config: Config, validation_maps: Sequence[Scene]) -> None:
    """For the process that trained the run, whose result no failure here may cost."""
    deadline = time.process_time() + _FINAL_SECONDS
    try:
        _write(run.path / REPORT, _on_runs([Inquiry(run, config, True, deadline, validation_maps)]))
        logger.info("Report: %s", run.path / REPORT)
    except KeyboardInterrupt:
        logger.warning("The run is saved, without its report. `hairpin report` writes one.")
    except Exception:
        logger.exception("The run is saved, without its report.")


def _write(page: Path, text: str) -> None:
    write_atomically(page, text.encode(errors="replace"))  # file names need not be Unicode


def _on_runs(inquiries: Sequence[Inquiry]) -> str:
    names = _names([each.run for each in inquiries])
    return render_page([_gather(*each) for each in zip(inquiries, names, strict=True)])


def _gather(inquiry: Inquiry, name: str) -> RunData:
    run, config, facts = inquiry.run, inquiry.config, inquiry.run.read_facts()
    rows, evidence = run.read_metrics(inquiry.gaps.append), inquiry.evidence()
    return RunData(
        name=name,
        config=config.model_dump(mode="json"),
        config_text=config_text(config),
        versions=facts.get("versions", {}),
        command=facts.get("command") or shlex.join(["hairpin", "train", str(run.config_file)]),
        test_command=shlex.join(["hairpin", "eval", str(run.path)]),
        curves=curves_of(rows),
        finished=inquiry.finished,
        best_steps=inquiry.ranking.best if inquiry.ranking else None,
        evidence=evidence,
        evaluations=_summaries(run, inquiry.gaps),
        conclusion=inquiry.conclusion,
        gaps=list(dict.fromkeys(inquiry.gaps)),
    )


def _summaries(run: RunFolder, gaps: list[str]) -> dict[str, Summary]:
    summaries: dict[str, Summary] = {}
    for kept in kept_evaluations(run.path):
        try:
            summaries[kept.folder.name] = kept.summary
        except InputError as error:
            gaps.append(str(error))
    return summaries


def _names(runs: Sequence[RunFolder]) -> list[str]:
    """The folders' names, with as many of their parents as it takes to tell them apart."""
    parts = [run.path.resolve().parts for run in runs]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(parts):
        depth += 1
    return [str(Path(*each[-depth:])) for each in parts]
