"""Doing one scheduled job, in whichever process."""

import math
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from hairpin.config.maps import MapSettings
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.errors import prefix_errors
from hairpin.evaluation.evaluate import evaluator_type, write_outputs
from hairpin.evaluation.request import Request
from hairpin.evaluation.scenes import scenes_in, scenes_to_test, validation_maps
from hairpin.evaluation.stored import RECORDS, SUMMARY
from hairpin.formats import write_json
from hairpin.maps.scene import Scene
from hairpin.policy.base import Policy
from hairpin.policy.checkpoint import load_checkpoint
from hairpin.runs.folder import RunFolder
from hairpin.sharing import redact

SNAPSHOT, VIDEO = "weights.safetensors", "video.mp4"


class JobRunner:
    """Evaluates snapshots as a run's `schedule` says, and keeps the maps between jobs."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.validation_maps: dict[MapSettings, Sequence[Scene]] = {}

    def check(self, policy: Policy) -> None:
        """Raise InputError now for what would fail each time that a job fell due."""
        for name, job in self.config.schedule.items():
            with prefix_errors(f"schedule.{name}"):
                if name not in self.config.jobs:
                    if job.suite is None:  # finds the slip in `--schedule.evl.enabled false`
                        load_suite(job.suite_for(name))
                    continue
                request = self._make_request(name)
                config = self._make_config(request, policy)
                scenes = scenes_to_test(config) if _names_maps(request) else ()
                if request.suite.logged and not scenes:
                    scenes = self._load_scenes(config)
                evaluator = evaluator_type(request.suite)(request, policy, config, scenes)
                if request.suite.logged:
                    evaluator.plan()  # refuses maps that have no logs
                if job.has_video(name):
                    evaluator.check_video()

    def run(self, name: str, out: Path, timeout: float = math.inf) -> None:
        """Evaluate the snapshot that lies beside the new folder `out`, into that folder."""
        deadline = time.monotonic() + timeout

        def on_step(finished: int) -> None:
            if time.monotonic() > deadline:
                raise TimeoutError("The job timed out.")

        out.mkdir()
        with torch.random.fork_rng(devices=[]):
            policy = load_checkpoint(out.parent / SNAPSHOT, trust_code=True)
            policy.name, request = out.parent.name, self._make_request(name)
            config = self._make_config(request, policy)
            scenes = scenes_to_test(config) if _names_maps(request) else self._load_scenes(config)
            # A purpose of its own gives it seeds that neither testing nor selection uses.
            evaluator = evaluator_type(request.suite)(
                request, policy, config, scenes, purpose="background"
            )
            video = out / VIDEO if self.config.schedule[name].has_video(name) else None
            result = evaluator.run(on_step)
            write_outputs(result, evaluator, out / RECORDS, video)
        write_json(out / SUMMARY, redact(result.summary()))

    def _make_request(self, name: str) -> Request:
        job = self.config.schedule[name]
        suite = job.suite_for(name)
        changes = {"threads": 1, "device": self.config.device, **job.overrides}
        flags: dict[str, Any] = {"maps": job.maps or None, "episodes": job.episodes}
        return Request.of(suite, overrides=changes, trust_code=True, **flags)

    def _make_config(self, request: Request, policy: Policy) -> Config:
        """Give a job that names no maps the run's own, read or generated as the job says."""
        config = request.config_for(policy)
        if _names_maps(request):
            return config
        own = {name: getattr(self.config.maps, name) for name in ("train", "validation", "test")}
        return config.model_copy(update={"maps": config.maps.model_copy(update=own)})

    def _load_scenes(self, config: Config) -> Sequence[Scene]:
        if not config.env.capabilities.takes_maps:
            return ()
        if config.maps not in self.validation_maps:
            self.validation_maps[config.maps] = validation_maps(config.maps)
        return scenes_in(self.validation_maps[config.maps], config)


def run_job(run: str, name: str, out: str) -> None:
    """Do a job in a child process, which keeps the run's maps for the next."""
    _load_runner(run).run(name, Path(out))


@cache
def _load_runner(run: str) -> JobRunner:
    return JobRunner(RunFolder(run).read_config())


def _names_maps(request: Request) -> bool:
    return bool(request.value_of("maps.test") or request.value_of("maps.routes"))
