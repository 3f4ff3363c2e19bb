"""The way into sweeps, which works without their extra for long enough to ask for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hairpin.extras import require_extra
from hairpin.report.write import write_sweep_report
from hairpin.runs.sweep_folder import SweepFolder


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    trials: list[dict[str, Any]]
    """In the order begun, each with its `params`, `state`, `value` and `run`."""
    champion: Path | None
    """A run folder. None until the finals are over, or if nothing came through them."""
    test: dict[str, Any] | None
    """The `champion`'s figures on unseen maps, its `comparison` and the `outcome` of that."""
    finished: bool
    report: Path
    details: dict[str, Any] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        return {"sweep": self.folder, "report": self.report, **self.details}


def sweep(
    file: str | Path,
    *,
    out: str | Path | None = None,
    storage: str | None = None,
    parallel: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    on_progress: Callable[[int, int], None] | None = None,
) -> SweepResult:
    """Run, resume or join the sweep of a TOML file, by default in `runs/` under the file's name.

    `overrides` sets config keys for every run. `on_progress` hears how many jobs are over, and
    how many there are. Code that the file or `overrides` name is imported. Any other, which a run
    in the folder or a warm start names, needs `trust_code`.
    """
    require_extra("sweep", "A sweep")
    from hairpin.sweeps.plan import load_plan
    from hairpin.sweeps.sitting import sit
    from hairpin.sweeps.summary import shareable_summary, summary_of

    plan = load_plan(file, overrides or {}, trust_code, storage=storage, parallel=parallel)
    folder = SweepFolder(out or Path("runs") / plan.file.stem)
    standings = sit(plan, folder, on_progress or (lambda done, total: None))
    details = summary_of(standings)
    report = write_sweep_report(folder, shareable_summary(details, standings.plan))
    details["champion"] = details["champion"] and folder.path / details["champion"]
    for each in (*details["trials"], *(run for x in details["finals"] for run in x["runs"])):
        each["run"] = folder.path / each["run"]
    shown = {name: details[name] for name in ("trials", "champion", "test", "finished")}
    return SweepResult(folder.path, **shown, report=report, details=details)
