"""How long the realism of a scene's 32 rollouts takes to score."""

import importlib.util
import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace

from hairpin.bench.figures import Figure, rate_of
from hairpin.maps.generators.log import generate_log
from hairpin.maps.scene import Scene

logger = logging.getLogger("hairpin")

_SCENES, _SCORED_AGENTS = 4, 8  # Waymo's scenes score up to that many, besides the recorder


def measure(seconds: float) -> Iterator[Figure]:
    if importlib.util.find_spec("hairpin.evaluation.wosac") is None:  # users may delete it
        logger.info("This installation lacks realism.")
        return
    from hairpin.evaluation.wosac import BASELINES, score_scene

    cases = [(x, BASELINES["constant-velocity"](x)) for x in map(_scene, range(_SCENES))]
    turns = itertools.cycle(cases)

    def score() -> int:
        score_scene(*next(turns))
        return 1

    agents = sum(len(rollouts.agent_ids) for _, rollouts in cases) / _SCENES
    yield Figure("realism", 1000 / rate_of(score, seconds), f"ms a scene of {agents:.0f} agents")


def _scene(seed: int) -> Scene:
    scene = generate_log(seed)
    assert scene.log is not None
    scored = tuple(range(len(scene.log.ids))[:_SCORED_AGENTS])
    return scene.replace(log=replace(scene.log, to_predict=scored))
