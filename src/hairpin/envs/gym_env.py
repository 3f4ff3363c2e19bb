"""The simulator as Gymnasium environments, single and batched."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from hairpin.arrays import Array, Bools, Pixels
from hairpin.config.base import Tree, overlay, validate
from hairpin.config.maps import MapSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.simulators import make_simulator
from hairpin.errors import InputError
from hairpin.extras import require_extra
from hairpin.maps.scene import Scene
from hairpin.maps.sets import given_maps, training_maps
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation, Step

Autoreset = AutoresetMode | str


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

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy's camera has to look at the copy's simulator."""
        arguments = self.sim, self.key is None, "rgb_array" if self.camera else None
        return Adapter, arguments, {"seeded": self.seeded}

    def reset(self, generators: Sequence[np.random.Generator], scenes: list[int] | None) -> Step:
        """Seed the worlds, one from each generator. With none, they go on to their next episode."""
        seeds = [int(generator.integers(2**63)) for generator in generators]
        step = self.sim.reset(seeds or None, scenes)
        self.seeded = True
        if scenes and not step.active.any():
            raise InputError(f"{self.sim.scenes[scenes[0]].name} has no agent to control.")
        return step

    def chosen(self, obs: Observation) -> Any:
        return obs if self.key is None else obs[self.key]

    def copy(self, obs: Observation, row: int) -> Any:
        return self.chosen({key: value[row].copy() for key, value in obs.items()})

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
    """One simulator of many worlds, for `gymnasium.make_vec`.

    The simulator restarts a world in the step that ends its episode. For Gymnasium's next-step
    autoreset, the world is then held at that start for one step.
    """

    closed = True  # until there is a simulator: Gymnasium closes even one that failed to start

    def __init__(
        self, sim: Simulator, state: bool, render_mode: str | None, autoreset_mode: Autoreset
    ) -> None:
        self._adapter = _single_agent(sim, state, render_mode)
        self.simulator, self.render_mode, self.num_envs = sim, render_mode, sim.num_worlds
        self.closed, self.autoreset_mode = False, _checked_mode(autoreset_mode)
        self.metadata = {**self._adapter.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space = self._adapter.observation_space
        self.single_action_space = self.simulator.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._held: Bools = np.zeros(self.num_envs, bool)
        self._first_obs: Observation = {}
        self._frames: Pixels | None = None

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
            self._held, self._first_obs = np.zeros(self.num_envs, bool), {}
        with _unchanged(self.simulator, self._held):
            obs = self._observation(self._adapter.reset(generators, None))
        self._held, self._first_obs = np.zeros(self.num_envs, bool), {}
        self._frames = self._adapter.frames()
        return self._adapter.chosen(obs), {}

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        with _unchanged(self.simulator, self._held):
            step = self.simulator.step(actions)
        acted, obs, frames = ~self._held, self._observation(step), self._adapter.frames()
        ended = step.ended & acted
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            infos = _masked(info_of(step), ~ended) | self._final_infos(step)
        else:
            infos = _masked(info_of(step), acted)
            self._held, self._first_obs = ended, {key: rows[ended] for key, rows in obs.items()}
            for key, rows in obs.items():
                rows[ended] = step.final_obs[key][ended]
            if frames is not None and self._frames is not None:  # which show the next episodes
                frames[ended] = obs.get("camera", self._frames)[ended]
        self._frames, rewards = frames, np.where(acted, step.reward, 0).astype(np.float64)
        flags = step.terminated & acted, step.truncated & acted
        return self._adapter.chosen(obs), rewards, *flags, infos

    def render(self) -> Any:
        return None if self._frames is None else tuple(self._frames.copy())

    def close_extras(self, **kwargs: Any) -> None:
        self.simulator.close()

    def _observation(self, step: Step) -> Observation:
        """Copy what the worlds show, with the held ones at their start."""
        obs = {key: rows.copy() for key, rows in step.obs.items()}
        for key, rows in self._first_obs.items():
            obs[key][self._held] = rows
        return obs

    def _final_infos(self, step: Step) -> dict[str, Any]:
        if not step.ended.any():
            return {}
        final_obs = np.full(self.num_envs, None, object)
        for world in np.flatnonzero(step.ended):
            final_obs[world] = self._adapter.copy(step.final_obs, int(world))
        infos = {"final_obs": final_obs, "final_info": _masked(info_of(step), step.ended)}
        return infos | {"_final_obs": step.ended, "_final_info": step.ended}


def _checked_mode(given: Autoreset) -> AutoresetMode:
    for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP):
        if given in (mode, mode.value):
            return mode
    raise InputError(f"autoreset_mode must be 'NextStep' or 'SameStep', not {given!r}.")


@contextmanager
def _unchanged(sim: Simulator, worlds: Bools) -> Iterator[None]:
    """Undo whatever happens to these worlds. Restoring a snapshot would redraw all the others."""
    saved = [(array, array[worlds]) for array in sim.task.state] if worlds.any() else []
    yield
    for array, rows in saved:
        array[worlds] = rows


def _masked(info: dict[str, Array], valid: Bools) -> dict[str, Any]:
    """Lay out infos as Gymnasium does: zero where they are not `valid`, beside a mask for each."""
    copies = {name: np.where(valid, x, np.zeros((), x.dtype)) for name, x in info.items()}
    return copies | {f"_{name}": valid.copy() for name in info}


_GENERATED_MAPS = 32
Maps = str | Path | Scene | Sequence[str | Path | Scene] | None


class RaceEnv(SimEnv):
    def __init__(self, state: bool = False, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_race_simulator(1, **options), state, render_mode)


class RaceVectorEnv(SimVectorEnv):
    def __init__(
        self,
        num_envs: int,
        state: bool = False,
        render_mode: str | None = None,
        autoreset_mode: Autoreset = "NextStep",
        **options: Any,
    ) -> None:
        super().__init__(_race_simulator(num_envs, **options), state, render_mode, autoreset_mode)


def _race_simulator(
    worlds: int, /, maps: Maps = None, threads: int | None = None, **settings: Any
) -> Simulator:
    refuse_other_task(settings, "race")
    chosen = validate(SimSettings, settings)
    usual = MapSettings(generated=_GENERATED_MAPS)
    scenes = training_maps(usual) if maps is None else given_maps(maps, usual)
    return Simulator(scenes, chosen, worlds=worlds, threads=threads)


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
