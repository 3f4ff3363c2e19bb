"""Train driving policies in minutes on a laptop, and find out whether they drive.

The names in `__all__` are the public Python interface. Everything else is internal.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import gymnasium

from hairpin.errors import HairpinError, InputError
from hairpin.garbage import freeze_objects, paused_collector

if TYPE_CHECKING:
    from hairpin.config.scenario import Scenario
    from hairpin.config.sim.terms import Term
    from hairpin.envs.gym_batch import make_batch
    from hairpin.envs.gym_env import parallel_env
    from hairpin.envs.simulators import make_simulator
    from hairpin.evaluation.compare import compare, compare_all
    from hairpin.evaluation.episode import Episode
    from hairpin.evaluation.evaluate import evaluate
    from hairpin.evaluation.replay import replay
    from hairpin.evaluation.roach import episode_event, episode_stat
    from hairpin.evaluation.score import score
    from hairpin.loading.policies import load_policy
    from hairpin.maps.generators.town import generate_town
    from hairpin.maps.generators.track import generate_track
    from hairpin.maps.loading import load_scenes
    from hairpin.maps.scene import Scene
    from hairpin.policy.base import Decision, Policy
    from hairpin.policy.plain.interface import Controls, PlannerView, Trajectory
    from hairpin.policy.search.policy import with_search
    from hairpin.report.episode_plot import plot_episode
    from hairpin.report.learning_curves import plot_curves
    from hairpin.runs.records import read_records
    from hairpin.sim.step import Step
    from hairpin.sim.world_view import WorldView
    from hairpin.sweeps.sweep import sweep
    from hairpin.training.launch import resume, train

__version__ = "0.2.0"
__all__ = [
    "Controls",
    "Decision",
    "Episode",
    "HairpinError",
    "InputError",
    "PlannerView",
    "Policy",
    "Scenario",
    "Scene",
    "Step",
    "Term",
    "Trajectory",
    "WorldView",
    "compare",
    "compare_all",
    "episode_event",
    "episode_stat",
    "evaluate",
    "generate_town",
    "generate_track",
    "load_policy",
    "load_scenes",
    "make_batch",
    "make_simulator",
    "parallel_env",
    "plot_curves",
    "plot_episode",
    "read_records",
    "replay",
    "resume",
    "score",
    "sweep",
    "train",
    "with_search",
]

# Imported on first use: torch and Numba take seconds to load, and not every user needs both.
_HOMES = {
    "Controls": "policy.plain.interface",
    "Decision": "policy.base",
    "Episode": "evaluation.episode",
    "PlannerView": "policy.plain.interface",
    "Policy": "policy.base",
    "Scenario": "config.scenario",
    "Scene": "maps.scene",
    "Step": "sim.step",
    "Term": "config.sim.terms",
    "Trajectory": "policy.plain.interface",
    "WorldView": "sim.world_view",
    "compare": "evaluation.compare",
    "compare_all": "evaluation.compare",
    "episode_event": "evaluation.roach",
    "episode_stat": "evaluation.roach",
    "evaluate": "evaluation.evaluate",
    "generate_town": "maps.generators.town",
    "generate_track": "maps.generators.track",
    "load_policy": "loading.policies",
    "load_scenes": "maps.loading",
    "make_batch": "envs.gym_batch",
    "make_simulator": "envs.simulators",
    "parallel_env": "envs.gym_env",
    "plot_curves": "report.learning_curves",
    "plot_episode": "report.episode_plot",
    "read_records": "runs.records",
    "replay": "evaluation.replay",
    "resume": "training.launch",
    "score": "evaluation.score",
    "sweep": "sweeps.sweep",
    "train": "training.launch",
    "with_search": "policy.search.policy",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hairpin' has no attribute '{name}'")
    if (home := f"hairpin.{_HOMES[name]}") not in sys.modules:
        with paused_collector():
            importlib.import_module(home)
            freeze_objects()
    return getattr(importlib.import_module(home), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


gymnasium.register(
    "hairpin/Race-v0",
    entry_point="hairpin.envs.gym_env:RaceEnv",
    vector_entry_point="hairpin.envs.gym_env:RaceVectorEnv",
)
gymnasium.register(
    "hairpin/Traffic-v0",
    entry_point="hairpin.envs.gym_env:TrafficEnv",
    vector_entry_point="hairpin.envs.gym_env:TrafficVectorEnv",
)
