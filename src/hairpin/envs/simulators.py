"""The simulator for users' own loops, and what its Gymnasium and PettingZoo adapters share."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hairpin.arrays import Array, Pixels
from hairpin.config.loading import apply_overrides, load_config
from hairpin.errors import InputError
from hairpin.maps.scene import Scene
from hairpin.maps.sets import resolve_maps, training_maps
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation, Step

if TYPE_CHECKING:
    from hairpin.config.scenario import Scenario

Maps: TypeAlias = "str | Path | Scene | Scenario | Sequence[str | Path | Scene | Scenario] | None"
Info = dict[str, Any]


def make_simulator(
    setup: str | Path = "race",
    maps: Maps = None,
    worlds: int = 64,
    seed: int = 0,
    sensor: str | None = None,
    threads: int | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Simulator:
    """Make the simulator of a preset, TOML file or run folder, on `maps` or else its training maps.

    A run that names users' own code is refused unless `trust_code` allows the import.
    """
    config = load_config(setup, overrides, trust_code=trust_code)
    config = apply_overrides(config, {"sim.sensor": sensor} if sensor else {})
    if config.env.id:
        raise InputError(f"{setup} uses {config.env.id}, not Hairpin's simulator.")
    scenes = training_maps(config.maps) if maps is None else resolve_maps(maps, config.maps)
    return Simulator(scenes, config.sim, worlds=worlds, seed=seed, threads=threads)


class Adapter:
    """Shows a simulator through another library's interface.

    The observation is the sensor's array. With `state`, or a sensor of several, it is a dict.
    """

    render_mode: str | None

    def __init__(self, sim: Simulator, state: bool, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.simulator, self.render_mode, self._is_seeded = sim, render_mode, False
        whole, sensor = sim.observation_space, sim.settings.sensor
        self._key = None if state or sensor not in whole.spaces else sensor
        self._agent_space = whole if self._key is None else whole[self._key]
        self.metadata: Info = {"render_modes": ["rgb_array"], "render_fps": 1 / sim.step_seconds}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the camera, since a copy's has to look at the copy's simulator."""
        return {name: value for name, value in vars(self).items() if name != "_camera"}

    def close(self) -> None:
        self.simulator.close()

    @cached_property
    def _camera(self) -> Camera:
        return Camera(self.simulator.task, self.simulator.settings.camera)

    def _start(self, generators: Sequence[np.random.Generator], options: Info | None) -> Step:
        """Seed the worlds, one from each generator. With none, they go on to their next episode."""
        scenes = [options["scene"]] if options and "scene" in options else None
        seeds = [int(generator.integers(2**63)) for generator in generators]
        step = self.simulator.reset(seeds or None, scenes)
        self._is_seeded = True
        if scenes and not step.active.any():
            raise InputError(f"{self.simulator.scenes[scenes[0]].name} has no agent to control.")
        return step

    def _select(self, obs: Observation) -> Any:
        return obs if self._key is None else obs[self._key]

    def _copy_row(self, obs: Observation, row: int) -> Any:
        return self._select({key: value[row].copy() for key, value in obs.items()})

    def _draw_frames(self) -> Pixels | None:
        return self._camera.render() if self.render_mode else None

    def _read_agent(self, step: Step, agent: int) -> tuple[Any, float, bool, bool, Info]:
        """Return what Gymnasium's `step` does, for one agent."""
        obs = self._copy_row(step.final_obs if step.ended[agent] else step.obs, agent)
        info = {name: values[agent].item() for name, values in read_infos(step).items()}
        endings = bool(step.terminated[agent]), bool(step.truncated[agent])
        return obs, float(step.reward[agent]), *endings, info


def read_infos(step: Step) -> dict[str, Array]:
    verdict = {"is_success": step.events["success"]} if "success" in step.events else {}
    return {**step.events, **step.totals, **verdict}
