"""Evaluations kept in a run folder, as `evaluations/<time>-<suite>/`."""

import logging
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hairpin.config.loading import CONFIG, config_text, read_stored_config
from hairpin.config.schema import Config
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.scenes import scenes_of
from hairpin.files import write_atomically
from hairpin.formats import read_json, write_json
from hairpin.maps.scene import Scene
from hairpin.runs.folder import timestamp
from hairpin.runs.records import EpisodeRecord, read_records, write_records
from hairpin.sharing import shareable

logger = logging.getLogger("hairpin")

SUMMARY, RECORDS = "summary.json", "episodes.jsonl"
SCORES = "scores.jsonl"
"""In place of `RECORDS`, for records of whole scenes, which have no actions to replay."""


def store_evaluation(result: Evaluation, config: Config, run: Path) -> None:
    """The summary comes last: a folder that has one is complete."""
    suite = re.sub(r"[^\w.-]+", "_", result.suite)[:64]
    text, folder = config_text(config), None
    try:
        folder = _new_folder(run / "evaluations" / f"{timestamp()}-{suite}")
        records = folder / (RECORDS if result.definition.engine == "episodes" else SCORES)
        write_atomically(folder / CONFIG, text)
        write_records(records, result.records, config.world)
        write_json(folder / SUMMARY, shareable(result.summary()))
    except OSError as error:
        logger.warning("The results could not be kept in %s: %s.", run, error.strerror)
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)
    else:
        logger.info("Episode records: %s", records)


def _new_folder(stem: Path) -> Path:
    """One that no other process has, even if it asks in the same second."""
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

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder / SUMMARY)

    @cached_property
    def config(self) -> Config:
        return read_stored_config(self.folder / CONFIG)

    @cached_property
    def records(self) -> list[EpisodeRecord]:
        return read_records(self.folder / (RECORDS if self.has_episodes else SCORES))

    @cached_property
    def scenes(self) -> Sequence[Scene]:
        """Read or generated afresh, and checked to be those that were driven."""
        return scenes_of(self.records, self.config)


def stored_evaluations(run: str | Path) -> list[StoredEvaluation]:
    """Oldest first."""

    def age(summary: Path) -> tuple[str, int]:
        return summary.parent.name[: len(timestamp())], summary.stat().st_mtime_ns

    summaries = sorted(Path(run).expanduser().glob(f"evaluations/*/{SUMMARY}"), key=age)
    return [StoredEvaluation(summary.parent) for summary in summaries]
