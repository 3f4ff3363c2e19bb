"""Doing one scheduled job, in whichever process."""

import json
import math
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

import torch

from hairpin.errors import InputError
from hairpin.experiment.config import Config
from hairpin.experiment.kept import RECORDS, SUMMARY
from hairpin.experiment.suite_files import load_suite
from hairpin.experiment.trials import Request, scenes_in, scenes_to_test, trial_type
from hairpin.maps.scene import Scene
from hairpin.maps.sets import MapSettings, split_maps
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.settings import nested, overlaid

SNAPSHOT, VIDEO = "weights.safetensors", "video.mp4"


class JobRunner:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.validation_maps: dict[MapSettings, Sequence[Scene]] = {}

    def check(self, policy: Policy) -> None:
        """Raise InputError now for what would fail each time that a job fell due."""
        for name, job in self.config.schedule.items():
            try:
                if name not in self.config.jobs:
                    if job.suite is None:  # finds the slip in `--schedule.evl.enabled false`
                        load_suite(job.suite_for(name))
                    continue
                request = self._request(name)
                config = request.config_for(policy)
                scenes = scenes_to_test(config) if _names_maps(request) else ()
                if request.suite.logged and not scenes:
                    scenes = self._validation(config)
                trial = trial_type(request.suite)(request, policy, config, scenes)
                if request.suite.logged:
                    trial.plan()  # refuses maps that have no logs
                if job.films(name):
                    trial.check_video()
            except InputError as error:
                raise InputError(f"schedule.{name}: {error}") from error

    def attempt(self, name: str, folder: Path, timeout: float = math.inf) -> str | None:
        """Evaluate the snapshot in `folder` into files beside it, or return a traceback."""
        try:
            with torch.random.fork_rng(devices=[]):
                self._run(name, folder, time.monotonic() + timeout)
        except Exception:  # noqa: BLE001 (it is reported, and training goes on)
            return traceback.format_exc().strip()
        return None

    def _run(self, name: str, folder: Path, deadline: float) -> None:
        from hairpin.experiment.evaluating import write_outputs  # it imports the training loop

        def on_step(finished: int) -> None:
            if time.monotonic() > deadline:
                raise TimeoutError("The job timed out.")

        policy, request = load_checkpoint(folder / SNAPSHOT, trust_code=True), self._request(name)
        policy.name = folder.name
        config = request.config_for(policy)
        scenes = scenes_to_test(config) if _names_maps(request) else self._validation(config)
        # A purpose of its own gives it seeds that neither testing nor selection uses.
        trial = trial_type(request.suite)(request, policy, config, scenes, purpose="background")
        video = folder / VIDEO if self.config.schedule[name].films(name) else None
        result = trial.run(on_step)
        write_outputs(result, trial, policy, folder / RECORDS, video)
        (folder / SUMMARY).write_text(json.dumps(result.summary()), encoding="utf-8")

    def _request(self, name: str) -> Request:
        job = self.config.schedule[name]
        suite, changes = load_suite(job.suite_for(name)), {"threads": 1, **job.overrides}
        if conditioning := self.config.validation.conditioning:
            usual = nested({"sim.traffic.conditioning": conditioning})
            suite = suite.model_copy(update={"config": overlaid(usual, suite.config)})
        flags = {"maps": job.maps or None, "episodes": job.episodes}
        return Request.of(suite, 0, None, changes, trust_code=True, **flags)

    def _validation(self, config: Config) -> Sequence[Scene]:
        """The run's own, read or generated as the job's `config` says."""
        if config.env.id:
            return ()
        own = {name: getattr(self.config.maps, name) for name in ("train", "validation", "test")}
        settings = config.maps.model_copy(update={**own, "generated": 1})
        if settings not in self.validation_maps:
            self.validation_maps[settings] = split_maps(settings, self.config.seed).validation
        return scenes_in(self.validation_maps[settings], config)


def _names_maps(request: Request) -> bool:
    maps = request.changes.get("maps", {})
    return bool(maps.get("test") or maps.get("routes"))
