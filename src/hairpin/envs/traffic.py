"""`hairpin/Traffic-v0` and the PettingZoo environment, whose simulators come from a setup.

Keyword arguments beyond those named are `sim` settings.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hairpin.config.base import Tree, overlay
from hairpin.envs.gym_race import Maps
from hairpin.envs.gym_sim import Autoreset, SimEnv, SimVectorEnv, refuse_other_task
from hairpin.envs.simulators import make_simulator
from hairpin.errors import InputError
from hairpin.extras import require_extra
from hairpin.sim.simulator import Simulator

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

_GENERATED_MAPS = 32
_ONE_CAR = {"traffic": {"control": "recorder", "most_controlled": 1}}


class TrafficEnv(SimEnv):
    def __init__(self, state: bool = False, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_one_car(1, options), state, render_mode)


class TrafficVectorEnv(SimVectorEnv):
    def __init__(
        self,
        num_envs: int,
        state: bool = False,
        render_mode: str | None = None,
        autoreset_mode: Autoreset = "NextStep",
        **options: Any,
    ) -> None:
        super().__init__(_one_car(num_envs, options), state, render_mode, autoreset_mode)


def parallel_env(
    setup: str | Path = "traffic",
    maps: Maps = None,
    *,
    state: bool = False,
    render_mode: str | None = None,
    black_death: bool = False,
    **settings: Any,
) -> "ParallelEnv":
    """A PettingZoo parallel environment: one world of a preset, TOML file or run folder.

    With `black_death`, all possible agents stay until the last has finished, as SuperSuit's vector
    environments need. Those that are not driving observe zeros and earn nothing.
    """
    require_extra("pettingzoo", "parallel_env")
    from hairpin.envs.parallel import BlackDeath, ParallelSimEnv

    env = ParallelSimEnv(_simulator(1, {}, setup, maps, **settings), state, render_mode)
    return BlackDeath(env) if black_death else env


def _one_car(worlds: int, options: dict[str, Any]) -> Simulator:
    refuse_other_task(options, "traffic")
    sim = _simulator(worlds, _ONE_CAR, **options)
    if sim.settings.task != "traffic":
        sim.close()
        raise InputError(f"{options['setup']} is a racing setup. Use hairpin/Race-v0.")
    return sim


def _simulator(
    worlds: int,
    usual: Tree,
    /,
    setup: str | Path = "traffic",
    maps: Maps = None,
    threads: int | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Simulator:
    overrides = {"sim": overlay(usual, settings), "maps.generated": _GENERATED_MAPS}
    return make_simulator(
        setup, maps, worlds, threads=threads, overrides=overrides, trust_code=trust_code
    )
