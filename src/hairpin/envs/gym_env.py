"""`hairpin/Race-v0` and `hairpin/Traffic-v0`, single and batched, and `parallel_env`.

Keyword arguments beyond those named are `sim` settings.
"""

from collections.abc import Iterator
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
from hairpin.envs.simulators import Adapter, Info, Maps, make_simulator, read_infos
from hairpin.errors import InputError
from hairpin.extras import require_extra
from hairpin.maps.sets import resolve_maps, training_maps
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation, Step

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv

_GENERATED_MAPS = 32
_ONE_CAR = {"traffic": {"control": "recorder", "most_controlled": 1}}


class SimEnv(Adapter, gymnasium.Env[Any, Array]):
    """A simulator of one world."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    _task: str

    def __init__(self, state: bool = False, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_make_one_car_worlds(self._task, 1, options), state, render_mode)
        self.observation_space, self.action_space = self._agent_space, self.simulator.action_space
        self._frames: Pixels | None = None
        self._step: Step | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """`options={"scene": i}` chooses the map."""
        super().reset(seed=seed)
        step, self._step = self._step, None
        if seed is not None or not self._is_seeded:
            step = self._start([self.np_random], options)
        elif "scene" in (options or ()) or step is None or not step.ended[0]:
            step = self._start([], options)  # otherwise the next episode has already begun
        self._frames = self._draw_frames()
        return self._copy_row(step.obs, 0), {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, Info]:
        self._step = step = self.simulator.step(np.asarray(action)[None])
        if self.render_mode and "camera" in step.obs:
            self._frames = (step.final_obs if step.ended[0] else step.obs)["camera"].copy()
        elif not step.ended[0]:  # by then the world shows its next episode
            self._frames = self._draw_frames()
        return self._read_agent(step, 0)

    def render(self) -> Any:
        return None if self._frames is None else self._frames[0].copy()


class SimVectorEnv(Adapter, VectorEnv[Any, Array, Array]):
    """One simulator of many worlds, for `gymnasium.make_vec`.

    The simulator restarts a world in the step that ends its episode. For Gymnasium's next-step
    autoreset, the world is then held at that start for one step.
    """

    closed = True  # until there is a simulator: Gymnasium closes even one that failed to start
    _task: str

    def __init__(
        self,
        num_envs: int,
        state: bool = False,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = "NextStep",
        **options: Any,
    ) -> None:
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        if mode not in ("NextStep", "SameStep"):
            raise InputError(f"autoreset_mode must be 'NextStep' or 'SameStep', not {mode!r}.")
        super().__init__(_make_one_car_worlds(self._task, num_envs, options), state, render_mode)
        self.num_envs, self.closed = num_envs, False
        self.autoreset_mode = self.metadata["autoreset_mode"] = AutoresetMode(mode)
        self.single_observation_space = self._agent_space
        self.single_action_space = self.simulator.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._frames: Pixels | None = None
        self._hold(np.zeros(num_envs, bool), {})

    def reset(
        self, *, seed: int | list[int] | None = None, options: Info | None = None
    ) -> tuple[Any, Info]:
        """World `i` behaves as a single environment would with `seed + i`."""
        if options:
            raise InputError(f"The batched environment takes no reset options: {sorted(options)}.")
        if seed is None:
            generators = [] if self._is_seeded else [self.np_random] * self.num_envs
        else:
            seeds = seed if isinstance(seed, list) else list(range(seed, seed + self.num_envs))
            super().reset(seed=seeds[0])
            generators = [np.random.default_rng(each) for each in seeds]
            self._hold(np.zeros(self.num_envs, bool), {})
        with self._sparing_held_worlds():
            obs = self._copy_obs(self._start(generators, None))
        self._hold(np.zeros(self.num_envs, bool), {})
        self._frames = self._draw_frames()
        return self._select(obs), {}

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, Info]:
        with self._sparing_held_worlds():
            step = self.simulator.step(actions)
        acted, obs, frames = ~self._held, self._copy_obs(step), self._draw_frames()
        ended = step.ended & acted
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            infos = _mask_infos(step, ~ended) | self._final_infos(step)
        else:
            infos = _mask_infos(step, acted)
            self._hold(ended, obs)
            for key, rows in obs.items():
                rows[ended] = step.final_obs[key][ended]
            if frames is not None and self._frames is not None:  # which show the next episodes
                frames[ended] = obs.get("camera", self._frames)[ended]
        self._frames, rewards = frames, np.where(acted, step.reward, 0).astype(np.float64)
        return self._select(obs), rewards, step.terminated & acted, step.truncated & acted, infos

    def render(self) -> Any:
        return None if self._frames is None else tuple(self._frames.copy())

    def close(self, **kwargs: Any) -> None:
        super().close()
        self.closed = True

    def _hold(self, worlds: Bools, obs: Observation) -> None:
        self._held, self._first_obs = worlds, {key: rows[worlds] for key, rows in obs.items()}

    @contextmanager
    def _sparing_held_worlds(self) -> Iterator[None]:
        """Undo whatever happens to them. Restoring a snapshot would redraw all the others."""
        held = self._held
        saved = [(x, x[held]) for x in self.simulator.state_arrays] if held.any() else []
        yield
        for array, rows in saved:
            array[held] = rows

    def _copy_obs(self, step: Step) -> Observation:
        """Copy what the worlds show, with the held ones at their start."""
        obs = {key: rows.copy() for key, rows in step.obs.items()}
        for key, rows in self._first_obs.items():
            obs[key][self._held] = rows
        return obs

    def _final_infos(self, step: Step) -> Info:
        if not step.ended.any():
            return {}
        final_obs = np.full(self.num_envs, None, object)
        for world in np.flatnonzero(step.ended):
            final_obs[world] = self._copy_row(step.final_obs, int(world))
        infos = {"final_obs": final_obs, "final_info": _mask_infos(step, step.ended)}
        return infos | {"_final_obs": step.ended, "_final_info": step.ended}


class RaceEnv(SimEnv):
    _task = "race"


class RaceVectorEnv(SimVectorEnv):
    _task = "race"


class TrafficEnv(SimEnv):
    _task = "traffic"


class TrafficVectorEnv(SimVectorEnv):
    _task = "traffic"


def parallel_env(
    setup: str | Path = "traffic",
    maps: Maps = None,
    *,
    state: bool = False,
    render_mode: str | None = None,
    black_death: bool = False,
    **settings: Any,
) -> "ParallelEnv":
    """Make a PettingZoo parallel environment: one world of a preset, TOML file or run folder.

    With `black_death`, all possible agents stay until the last has finished, as SuperSuit's vector
    environments need. Those that are not driving observe zeros and earn nothing.
    """
    require_extra("pettingzoo", "parallel_env")
    from hairpin.envs.parallel import BlackDeath, ParallelSimEnv

    env = ParallelSimEnv(_make_from_setup(1, {}, setup, maps, **settings), state, render_mode)
    return BlackDeath(env) if black_death else env


def _mask_infos(step: Step, valid: Bools) -> Info:
    """Lay out infos as Gymnasium does: zero where they are not `valid`, beside a mask for each."""
    infos = {k: np.where(valid, x, np.zeros((), x.dtype)) for k, x in read_infos(step).items()}
    return infos | {f"_{name}": valid.copy() for name in infos}


def _make_one_car_worlds(task: str, worlds: int, options: dict[str, Any]) -> Simulator:
    # An id stands for one task, and would silently ignore the settings of the other.
    if foreign := options.keys() & {"task", "race", "traffic"} - {task}:
        raise InputError(f"hairpin/{task.title()}-v0 takes no argument '{min(foreign)}'.")
    if task == "race":
        sim = _make_race(worlds, **options)
    elif (sim := _make_from_setup(worlds, _ONE_CAR, **options)).settings.task != task:
        sim.close()
        raise InputError(f"{options['setup']} is a racing setup. Use hairpin/Race-v0.")
    if sim.num_agents != worlds:
        raise InputError("Gymnasium has one agent a world. For more, use hairpin.parallel_env.")
    return sim


def _make_race(
    worlds: int, /, maps: Maps = None, threads: int | None = None, **settings: Any
) -> Simulator:
    chosen, usual = validate(SimSettings, settings), MapSettings(generated=_GENERATED_MAPS)
    scenes = training_maps(usual) if maps is None else resolve_maps(maps, usual)
    return Simulator(scenes, chosen, worlds=worlds, threads=threads)


def _make_from_setup(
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
