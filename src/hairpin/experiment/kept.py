"""Evaluations kept in a run folder, as `evaluations/<time>-<suite>/`."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hairpin.errors import InputError
from hairpin.evaluation.records import EpisodeRecord, read_records, write_records
from hairpin.evaluation.result import Evaluation
from hairpin.experiment.config import Config
from hairpin.experiment.run_folder import config_text, timestamp, unused_path
from hairpin.experiment.scenes import scenes_of
from hairpin.experiment.setups import read_toml
from hairpin.files import write_atomically
from hairpin.maps.scene import Scene
from hairpin.settings import validated

logger = logging.getLogger("hairpin")

FORMAT = 1
SUMMARY, RECORDS, CONFIG = "summary.json", "episodes.jsonl", "config.toml"
SCORES = "scores.jsonl"
"""In place of `RECORDS`, for records of whole scenes, which have no actions to replay."""


def keep(result: Evaluation, config: Config, run: Path) -> None:
    """The summary comes last: a folder that has one is complete."""
    suite = re.sub(r"[^\w.-]+", "_", result.suite)[:64]
    folder = unused_path(run / "evaluations" / f"{timestamp()}-{suite}")
    records = folder / (RECORDS if result.definition.engine == "episodes" else SCORES)
    try:
        folder.mkdir(parents=True)
        write_atomically(folder / CONFIG, config_text(config))
        write_records(records, result.records, config.world)
        write_atomically(folder / SUMMARY, json.dumps({"format": FORMAT, **result.summary()}))
    except OSError as error:
        logger.warning("The results could not be kept in %s: %s.", folder, error.strerror)
    else:
        logger.info("Episode records: %s", records)


@dataclass(frozen=True)
class KeptEvaluation:
    """Each part is read on first use, and raises InputError if it is missing or damaged."""

    folder: Path

    @property
    def has_episodes(self) -> bool:
        return not (self.folder / SCORES).exists()

    @cached_property
    def summary(self) -> dict[str, Any]:
        path = self.folder / SUMMARY
        try:
            summary = dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{path} is missing or damaged ({error}).") from error
        if (version := summary.get("format")) != FORMAT:
            raise InputError(f"{path} has format {version}, not {FORMAT}. Upgrade Hairpin.")
        return summary

    @cached_property
    def config(self) -> Config:
        return validated(Config, read_toml(self.folder / CONFIG))

    @cached_property
    def records(self) -> list[EpisodeRecord]:
        return read_records(self.folder / (RECORDS if self.has_episodes else SCORES))

    @cached_property
    def scenes(self) -> Sequence[Scene]:
        """Read or generated afresh, and checked to be those that were driven."""
        return scenes_of(self.records, self.config)


def kept_evaluations(run: str | Path) -> list[KeptEvaluation]:
    """Oldest first."""

    def age(summary: Path) -> tuple[str, int]:
        return summary.parent.name[: len(timestamp())], summary.stat().st_mtime_ns

    summaries = sorted(Path(run).expanduser().glob(f"evaluations/*/{SUMMARY}"), key=age)
    return [KeptEvaluation(summary.parent) for summary in summaries]
