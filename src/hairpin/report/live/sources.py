"""Where a live session's policy and maps come from."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hairpin.config.loading import apply_overrides
from hairpin.config.maps import LIBRARY
from hairpin.config.suites import load_suite
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.request import Request
from hairpin.evaluation.unused_settings import check_applied
from hairpin.formats import read_json
from hairpin.loading.policies import load_policy
from hairpin.maps.collection import LazyScenes, are_scenarios, entries_of
from hairpin.maps.scenarios.files import library_names
from hairpin.maps.sets import read_maps
from hairpin.policy.base import Policy
from hairpin.runs.folder import RunFolder
from hairpin.sharing import redact_text

logger = logging.getLogger("hairpin")

_GENERATED_MAPS = 12
_STARTING_SECONDS = 120  # without a write, after which a run is taken to have stopped


class Place(NamedTuple):
    group: str
    name: str


class Checkpoints:
    """Follows a run: its latest checkpoint while it trains, and its best once it has finished."""

    def __init__(self, source: str, trust_code: bool) -> None:
        self.source, self.run, self.trust_code = source, RunFolder(source), trust_code
        self._loaded: tuple[Path, int] | None = None

    def load_first(self) -> Policy:
        is_announced = False
        while (policy := self.load_new()) is None:
            written = max(path.stat().st_mtime for path in self.run.path.glob("[!.]*"))
            if time.time() - written > _STARTING_SECONDS:
                return load_policy(self.source, trust_code=self.trust_code)  # which says why not
            if not is_announced:
                logger.info("Waiting for the first checkpoint of %s.", self.source)
            is_announced = True
            time.sleep(1)
        return policy

    def load_new(self) -> Policy | None:
        """Return a policy only if it is another than the last."""
        run = self.run
        is_finished = not run.ranking_file.exists() or read_json(run.ranking_file).get("finished")
        latest = sorted(run.checkpoint(0).parent.glob("step-*.safetensors"))[-1:]
        path = run.best if not latest or (is_finished and run.best.exists()) else latest[0]
        try:
            if (version := (path, path.stat().st_mtime_ns)) == self._loaded:
                return None
        except FileNotFoundError:  # There is none yet, or the trainer has just replaced it.
            return None
        self._loaded = version
        policy = load_policy(path, trust_code=self.trust_code)
        which = "best" if path == run.best else f"step {int(path.stem.removeprefix('step-')):,}"
        policy.name = f"{run.path.resolve().name}, {which}"
        return policy


@dataclass
class Sources:
    evaluator: Evaluator
    """This has resolved the config and the maps as `hairpin eval` would."""
    checkpoints: Checkpoints | None

    @cached_property
    def places(self) -> list[Place]:
        """List the maps, and in traffic the library's scenarios after them."""
        scenes, are_staged = self.evaluator.scenes, are_scenarios(self.evaluator.scenes)
        group = "Scenarios" if are_staged else "Maps"
        places = [Place(group, redact_text(entry.name)) for entry in entries_of(scenes)]
        can_stage = self.evaluator.config.task == "traffic" and not self.evaluator.policy.needs_log
        if can_stage and not are_staged:
            places += [Place("Scenarios", name) for name in library_names()]
        return places

    def narrow_to(self, place: int) -> Evaluator:
        """Return an evaluator whose only scene is that of one of the `places`."""
        evaluator, entries = self.evaluator, entries_of(self.evaluator.scenes)
        if place < len(entries):
            return replace(evaluator, scenes=LazyScenes([entries[place]]))
        staged = read_maps([LIBRARY + self.places[place].name], evaluator.config.maps)
        return evaluator.on_scenarios(staged)


def find_sources(
    policy: PolicySource | None,
    maps: list[str] | None,
    setup: str | None,
    overrides: Mapping[str, Any] | None,
    trust_code: bool,
) -> Sources:
    suite = load_suite("unseen").model_copy(update={"episodes": _GENERATED_MAPS})
    request = Request.of(suite, maps=maps, setup=setup, overrides=overrides, trust_code=trust_code)
    is_run = isinstance(policy, str | Path) and RunFolder(policy).config_file.is_file()
    checkpoints = Checkpoints(str(policy), trust_code) if is_run else None
    if checkpoints:
        driver = checkpoints.load_first()
    else:
        driver = Evaluator.load_policy(policy or "builtin:stationary", trust_code)
    evaluator = Evaluator.of(request, driver)
    if name := evaluator.config.env.id:
        raise InputError(f"The live page shows Hairpin's own simulator, and not {name}.")
    is_race = evaluator.config.task == "race"
    if policy is None:
        driver = load_policy("builtin:pure-pursuit" if is_race else "builtin:idm")
    if not is_race and evaluator.config.sim.traffic.conditioning is None:
        config = apply_overrides(
            evaluator.config.model_dump(mode="json"), {"sim.traffic.conditioning": "safe"}
        )
        evaluator = replace(evaluator, config=config)
    evaluator = evaluator.with_policy(driver)
    check_applied([evaluator])
    return Sources(evaluator, checkpoints)
