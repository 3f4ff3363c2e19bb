"""Train driving policies in minutes on a laptop, and find out whether they drive.

The names in `__all__` are the public Python interface. Everything else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from hairpin.errors import HairpinError, InputError

if TYPE_CHECKING:
    from hairpin.envs.gym_batch import make_batch
    from hairpin.evaluation.records import read_records
    from hairpin.evaluation.roach import episode_event, episode_stat
    from hairpin.experiment.exams.comparing import compare
    from hairpin.experiment.exams.evaluating import evaluate
    from hairpin.experiment.exams.replaying import replay
    from hairpin.experiment.loading import load_policy
    from hairpin.experiment.searching import with_search
    from hairpin.experiment.simulators import make_simulator
    from hairpin.experiment.sweeping import sweep
    from hairpin.experiment.traffic_envs import parallel_env
    from hairpin.experiment.training.launch import resume, train
    from hairpin.maps.loading import load_scenes
    from hairpin.maps.scene import Scene
    from hairpin.maps.town_generator import generate_town
    from hairpin.maps.track_generator import generate_track
    from hairpin.policy.base import Decision, Policy
    from hairpin.sim.step import Step
    from hairpin.sim.traffic.terms import Term

__version__ = "0.1.0"
__all__ = [
    "Decision",
    "HairpinError",
    "InputError",
    "Policy",
    "Scene",
    "Step",
    "Term",
    "compare",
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
    "read_records",
    "replay",
    "resume",
    "sweep",
    "train",
    "with_search",
]

# Imported on first use: torch and Numba take seconds to load, and not every user needs both.
_HOMES = {
    "Decision": "policy.base",
    "Policy": "policy.base",
    "Scene": "maps.scene",
    "Step": "sim.step",
    "Term": "sim.traffic.terms",
    "compare": "experiment.exams.comparing",
    "episode_event": "evaluation.roach",
    "episode_stat": "evaluation.roach",
    "evaluate": "experiment.exams.evaluating",
    "generate_town": "maps.town_generator",
    "generate_track": "maps.track_generator",
    "load_policy": "experiment.loading",
    "load_scenes": "maps.loading",
    "make_batch": "envs.gym_batch",
    "make_simulator": "experiment.simulators",
    "parallel_env": "experiment.traffic_envs",
    "read_records": "evaluation.records",
    "replay": "experiment.exams.replaying",
    "resume": "experiment.training.launch",
    "sweep": "experiment.sweeping",
    "train": "experiment.training.launch",
    "with_search": "experiment.searching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hairpin' has no attribute '{name}'")
    return getattr(importlib.import_module(f"hairpin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


gymnasium.register(
    "hairpin/Race-v0",
    entry_point="hairpin.envs.gym_race:RaceEnv",
    vector_entry_point="hairpin.envs.gym_race:RaceVectorEnv",
)
gymnasium.register(
    "hairpin/Traffic-v0",
    entry_point="hairpin.experiment.traffic_envs:TrafficEnv",
    vector_entry_point="hairpin.experiment.traffic_envs:TrafficVectorEnv",
)
