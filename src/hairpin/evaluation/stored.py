"""A run folder stores each evaluation as `evaluations/<time>-<suite>/`."""

import logging
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hairpin.config.loading import CONFIG, config_text, read_stored_config
from hairpin.config.schema import Config
from hairpin.evaluation.result import Evaluation
from hairpin.files import write_atomically
from hairpin.formats import read_json, write_json
from hairpin.runs.folder import timestamp
from hairpin.runs.records import EpisodeRecord, read_records, write_records
from hairpin.sharing import redact

logger = logging.getLogger("hairpin")

SUMMARY, RECORDS = "summary.json", "episodes.jsonl"
SCORES = "scores.jsonl"  # in place of RECORDS, where there are no actions to replay


def store_evaluation(result: Evaluation, config: Config, run: Path) -> None:
    """Write a new folder. Its summary comes last, so a folder that has one is complete."""
    suite = re.sub(r"[^\w.-]+", "_", result.suite)[:64]
    text, folder = config_text(config), None
    try:
        folder = _make_folder(run / "evaluations" / f"{timestamp()}-{suite}")
        records = folder / (RECORDS if result.definition.engine == "episodes" else SCORES)
        write_atomically(folder / CONFIG, text)
        write_records(records, result.records, config.world)
        write_json(folder / SUMMARY, redact(result.summary()))
    except OSError as error:
        logger.warning("The results could not be stored in %s: %s.", run, error.strerror)
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)
    else:
        logger.info("Episode records: %s", records)


def _make_folder(stem: Path) -> Path:
    """Make a folder that no other process has, even if it asks in the same second."""
    stem.parent.mkdir(exist_ok=True)
    folder, number = stem, 1
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1
        folder = stem.with_name(f"{stem.name}-{number}")


@dataclass(frozen=True)
class StoredEvaluation:
    """Each part is read on first use, and raises InputError if it is missing or damaged."""

    folder: Path

    @property
    def has_episodes(self) -> bool:
        return not (self.folder / SCORES).exists()

    @property
    def records_file(self) -> Path:
        return self.folder / (RECORDS if self.has_episodes else SCORES)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder / SUMMARY)

    @cached_property
    def config(self) -> Config:
        return read_stored_config(self.folder / CONFIG)

    @cached_property
    def records(self) -> list[EpisodeRecord]:
        return read_records(self.records_file)


def stored_evaluations(run: str | Path) -> list[StoredEvaluation]:
    """List a run's complete evaluations, oldest first."""

    def age(summary: Path) -> tuple[str, int]:
        return summary.parent.name[: len(timestamp())], summary.stat().st_mtime_ns

    summaries = sorted(Path(run).expanduser().glob(f"evaluations/*/{SUMMARY}"), key=age)
    return [StoredEvaluation(summary.parent) for summary in summaries]


def upgrade_format_1(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Add what format 1 said only in its notes. It judged even maps that were seen or left out."""
    gaps = [note for note in summary["notes"] if "not driven" in note or "left out" in note]
    if summary["seen_maps"]:
        gaps.append("Some of its maps are ones that the policy was trained or chosen on.")
    outcome = "inconclusive" if gaps else summary["verdict"]["outcome"]
    verdict = summary["verdict"] | {"outcome": outcome, "gaps": gaps}
    notes = [*summary["notes"], "An earlier version of Hairpin made this, by its own rules."]
    label = {"comparable": False} if any("true goal" in note for note in notes) else {}
    return {**summary, **label, "verdict": verdict, "notes": notes}
