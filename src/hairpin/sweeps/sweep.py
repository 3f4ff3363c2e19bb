"""The entry point of sweeps, which can be imported without Optuna."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hairpin.config.base import value_at
from hairpin.extras import require_extra
from hairpin.report.write import write_sweep_report
from hairpin.runs.sweep_folder import SweepFolder


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    trials: list[dict[str, Any]]
    """The trials are in the order begun, each with its `params`, `state`, `value` and `run`."""
    champion: Path | None
    """The champion's run folder is None until the finals are over, or if no run came through."""
    test: dict[str, Any] | None
    """The test has the `champion`'s metrics on unseen maps, its `comparison` and the `outcome`."""
    finished: bool
    report: Path
    details: dict[str, Any] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Return all that `hairpin sweep --json` prints."""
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

    `overrides` sets config keys for every run. `on_progress` hears how many runs are over, and
    how many there are. Code that the file or `overrides` name is imported. Any other, which a run
    in the folder or a warm start names, needs `trust_code`.
    """
    require_extra("sweep", "A sweep")
    from hairpin.sweeps.plan import load_plan
    from hairpin.sweeps.space import dump_parameters
    from hairpin.sweeps.worker import run_worker

    plan = load_plan(file, overrides or {}, trust_code, storage=storage, parallel=parallel)
    folder = SweepFolder(out or Path("runs") / plan.file.stem)
    results = run_worker(plan, folder, on_progress or (lambda done, total: None))
    plan, details = results.plan, results.summarise()
    report = write_sweep_report(folder, results.summarise())

    # Unlike the folder and the page, the caller gets whole paths and the choices themselves.
    details |= {"setup": plan.settings.setup, "env": plan.unswept.env.id}
    for key, table in dump_parameters(plan.space.parameters).items():
        details["parameters"][key] = table | {"unswept": value_at(plan.unswept_tree, key)}
    if results.winner is not None:
        details["champion"] = folder.path / details["champion"]
        details["command"] = plan.command(results.search[results.winner].params or {})
    for trial in details["trials"]:
        trial["params"] = plan.space.resolve(trial["params"])
    for each in (*details["trials"], *(run for x in details["finals"] for run in x["runs"])):
        each["run"] = folder.path / each["run"]
    shown = {name: details[name] for name in ("trials", "champion", "test", "finished")}
    return SweepResult(folder.path, **shown, report=report, details=details)
