"""`hairpin/Race-v0`. Keyword arguments beyond those named are `sim` settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hairpin.config.base import validate
from hairpin.config.maps import MapSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.gym_sim import Autoreset, SimEnv, SimVectorEnv, refuse_other_task
from hairpin.maps.scene import Scene
from hairpin.maps.sets import given_maps, training_maps
from hairpin.sim.simulator import Simulator

_GENERATED_MAPS = 32
Maps = str | Path | Scene | Sequence[str | Path | Scene] | None


class RaceEnv(SimEnv):
    def __init__(self, state: bool = False, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_simulator(1, **options), state, render_mode)


class RaceVectorEnv(SimVectorEnv):
    def __init__(
        self,
        num_envs: int,
        state: bool = False,
        render_mode: str | None = None,
        autoreset_mode: Autoreset = "NextStep",
        **options: Any,
    ) -> None:
        super().__init__(_simulator(num_envs, **options), state, render_mode, autoreset_mode)


def _simulator(
    worlds: int, /, maps: Maps = None, threads: int | None = None, **settings: Any
) -> Simulator:
    refuse_other_task(settings, "race")
    chosen = validate(SimSettings, settings)
    usual = MapSettings(generated=_GENERATED_MAPS)
    scenes = training_maps(usual) if maps is None else given_maps(maps, usual)
    return Simulator(scenes, chosen, worlds=worlds, threads=threads)
