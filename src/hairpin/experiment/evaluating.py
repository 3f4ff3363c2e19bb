"""Evaluating a policy on the maps and in the setup that it, or the user, names."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from hairpin.errors import InputError, suggestion
from hairpin.evaluation.records import write_records
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.experiment.config import Config
from hairpin.experiment.loading import load_policy, make_environment
from hairpin.experiment.run_folder import RunFolder, config_text, timestamp, unused_path
from hairpin.experiment.setups import load_config, overridden
from hairpin.experiment.training import Paths
from hairpin.files import check_writable, write_atomically
from hairpin.maps.sets import fingerprints, unseen_maps
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import untrusted_code
from hairpin.report.film import check_filmable, film_driving, film_gym_env

logger = logging.getLogger("hairpin")

SUITES = ("unseen",)


def evaluate(
    policy: Policy | str | Path,
    *,
    suite: str = "unseen",
    maps: Paths | None = None,
    episodes: int | None = None,
    seed: int = 0,
    setup: str | Path | None = None,
    env: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    records: str | Path | None = None,
    video: str | Path | None = None,
    trust_code: bool = False,
    on_progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Run a policy, deterministically, through episodes that `seed` and the maps alone decide.

    The result is also kept in the policy's run folder, when it is named by one. `on_progress`
    hears how many episodes have finished, and how many there are.
    """
    if suite not in SUITES:
        raise InputError(f"There is no suite '{suite}'. {suggestion(suite, SUITES)}")
    if seed < 0:
        raise InputError(f"seed should be 0 or more, not {seed}.")
    driver = policy if isinstance(policy, Policy) else load_policy(policy, trust_code=trust_code)
    given = {"maps.test": maps, "evaluation.episodes": episodes, "env.id": env}
    changes = {**(overrides or {}), **{k: v for k, v in given.items() if v is not None}}
    config = _config_for(driver, setup, changes, trust_code)
    for path in filter(None, [records, video]):
        check_writable(Path(path))
    if video and config.env.id:
        check_filmable(config.env)

    count = config.evaluation.episodes
    scenes = () if config.env.id else unseen_maps(config.maps, count)
    plan = assign(count, len(scenes), seed, "test")
    with closing(make_environment(config, scenes, min(config.evaluation.worlds, count))) as world:
        began, report = time.perf_counter(), on_progress or (lambda done, count: None)
        found = run_episodes(world, driver, plan, lambda done: report(done, count))
        seconds = time.perf_counter() - began
    notes = _notes(driver, fingerprints(scenes[:count]), len(scenes) - count)
    result = Evaluation(suite, driver.name, found, seconds, notes)

    if not isinstance(policy, Policy) and RunFolder(policy).best.exists():
        _keep(result, config, RunFolder(policy))
    if records:
        write_records(Path(records), found)
    if video and config.env.id:
        film_gym_env(Path(video), found[0], config.env)
    elif video:
        film_driving(Path(video), found, scenes, config.sim)
    return result


def _config_for(
    policy: Policy, setup: str | Path | None, changes: Mapping[str, Any], trust_code: bool
) -> Config:
    if setup is not None or policy.setup is None:
        return load_config(setup or "race", changes)
    # How the policy was trained has no bearing on how many cores this machine has.
    stored = overridden(policy.setup, {"threads": None, "maps.train": (), "maps.validation": ()})
    if changes.get("env.id", stored.env.id) != stored.env.id:
        stored = stored.model_copy(update={"env": type(stored.env)()})
    config = overridden(stored, changes)
    for reference in config.imported_code:
        if reference in stored.imported_code and not (trust_code or "env.id" in changes):
            raise untrusted_code(policy.name, reference)
    return config


def _notes(policy: Policy, used: frozenset[str], unused: int) -> tuple[str, ...]:
    notes = []
    if seen := len(used & policy.trained_on):
        notes.append(
            f"Not unseen: the policy was trained or chosen on {seen} of these {len(used)} maps, "
            "and its episodes there differ by seed only."
        )
    if unused > 0:
        notes.append(f"{unused} maps were not driven: there are fewer episodes than maps.")
    return tuple(notes)


def _keep(result: Evaluation, config: Config, run: RunFolder) -> None:
    folder = unused_path(run.path / "evaluations" / f"{timestamp()}-{result.suite}")
    try:
        folder.mkdir(parents=True)
        write_atomically(folder / "config.toml", config_text(config))
        write_records(folder / "episodes.jsonl", result.records)
        write_atomically(folder / "summary.json", json.dumps(result.summary(), indent=1))
    except OSError as error:
        logger.warning("The results could not be kept in %s: %s.", folder, error.strerror)
    else:
        logger.info("Episode records: %s", folder / "episodes.jsonl")
