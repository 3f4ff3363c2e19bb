"""The simulator as Gymnasium environments, single and batched."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from hairpin.arrays import Array, Pixels
from hairpin.errors import InputError
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation, Step


class Adapter:
    """What all of the simulator's adapters have in common.

    The observation is the sensor's array. With `state`, or a sensor of several, it is a dict.
    """

    def __init__(self, sim: Simulator, state: bool, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.sim, whole, sensor = sim, sim.observation_space, sim.settings.sensor
        self.key = None if state or sensor not in whole.spaces else sensor
        self.observation_space = whole if self.key is None else whole[self.key]
        self.camera = Camera(sim.task, sim.settings.camera) if render_mode else None
        self.seeded = False
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / sim.step_seconds}

    def reset(self, generators: Sequence[np.random.Generator], scenes: list[int] | None) -> Step:
        """Seed the worlds, one from each generator. With none, they go on to their next episode."""
        seeds = [int(generator.integers(2**63)) for generator in generators]
        step = self.sim.reset(seeds or None, scenes)
        self.seeded = True
        if scenes and not step.active.any():
            raise InputError(f"{self.sim.scenes[scenes[0]].name} has no agent to control.")
        return step

    def copy(self, obs: Observation, rows: int | slice) -> Any:
        if self.key is not None:
            return obs[self.key][rows].copy()
        return {key: value[rows].copy() for key, value in obs.items()}

    def frames(self) -> Pixels | None:
        return None if self.camera is None else self.camera.photograph()


def info_of(step: Step) -> dict[str, Array]:
    verdict = {"is_success": step.events["success"]} if "success" in step.events else {}
    return {**step.events, **step.totals, **verdict}


def refuse_other_task(settings: Mapping[str, Any], task: str) -> None:
    """An id stands for one task, and would silently ignore the settings of the other."""
    for key in {"task", "race", "traffic"} - {task}:
        if key in settings:
            raise InputError(f"hairpin/{task.title()}-v0 takes no argument '{key}'.")


def _single_agent(sim: Simulator, state: bool, render_mode: str | None) -> Adapter:
    if sim.num_agents != sim.num_worlds:
        raise InputError("Gymnasium has one agent a world. For more, use hairpin.parallel_env.")
    return Adapter(sim, state, render_mode)


class SimEnv(gymnasium.Env[Any, Array]):
    """A simulator of one world."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, sim: Simulator, state: bool, render_mode: str | None) -> None:
        self._adapter = _single_agent(sim, state, render_mode)
        self.simulator, self.render_mode = sim, render_mode
        self.observation_space = self._adapter.observation_space
        self.action_space, self.metadata = self.simulator.action_space, self._adapter.metadata
        self._frames: Pixels | None = None
        self._step: Step | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options={"scene": i}` chooses the map."""
        super().reset(seed=seed)
        scenes = [options["scene"]] if options and "scene" in options else None
        step, self._step = self._step, None
        if seed is not None or not self._adapter.seeded:
            step = self._adapter.reset([self.np_random], scenes)
        elif scenes or step is None or not step.ended[0]:  # else the next episode has begun
            step = self._adapter.reset([], scenes)
        self._frames = self._adapter.frames()
        return self._adapter.copy(step.obs, 0), {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step = step = self.simulator.step(np.asarray(action)[None])
        seen = step.final_obs if step.ended[0] else step.obs
        if self.render_mode and "camera" in seen:
            self._frames = seen["camera"].copy()
        elif not step.ended[0]:  # by then the world shows its next episode
            self._frames = self._adapter.frames()
        obs = self._adapter.copy(seen, 0)
        info = {name: values[0].item() for name, values in info_of(step).items()}
        return obs, float(step.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), info

    def render(self) -> Any:
        return None if self._frames is None else self._frames[0].copy()

    def close(self) -> None:
        self.simulator.close()


class SimVectorEnv(VectorEnv[Any, Array, Array]):
    """For `gymnasium.make_vec`: one simulator, restarting in the same step."""

    def __init__(self, sim: Simulator, state: bool, render_mode: str | None) -> None:
        self._adapter = _single_agent(sim, state, render_mode)
        self.simulator, self.render_mode, self.num_envs = sim, render_mode, sim.num_worlds
        self.metadata = {**self._adapter.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self._adapter.observation_space
        self.single_action_space = self.simulator.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """World `i` behaves as a single environment would with `seed + i`."""
        if options:
            raise InputError(f"The batched environment takes no reset options: {sorted(options)}.")
        if seed is None:
            generators = [] if self._adapter.seeded else [self.np_random] * self.num_envs
        else:
            seeds = seed if isinstance(seed, list) else list(range(seed, seed + self.num_envs))
            super().reset(seed=seeds[0])
            generators = [np.random.default_rng(each) for each in seeds]
        step = self._adapter.reset(generators, None)
        return self._adapter.copy(step.obs, slice(None)), {}

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        step = self.simulator.step(actions)
        ended = step.ended
        infos: dict[str, Any] = _masked(info_of(step), ~ended)
        if ended.any():
            final_obs = np.full(self.num_envs, None, object)
            for world in np.flatnonzero(ended):
                final_obs[world] = self._adapter.copy(step.final_obs, int(world))
            infos |= {"final_obs": final_obs, "final_info": _masked(info_of(step), ended)}
            infos |= {"_final_obs": ended.copy(), "_final_info": ended.copy()}
        obs = self._adapter.copy(step.obs, slice(None))
        return obs, step.reward.astype(np.float64), step.terminated, step.truncated, infos

    def render(self) -> Any:
        frames = self._adapter.frames()
        return None if frames is None else tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self.simulator.close()


def _masked(info: dict[str, Array], valid: Array) -> dict[str, Array]:
    copies = {name: values.copy() for name, values in info.items()}
    return copies | {f"_{name}": valid.copy() for name in info}
