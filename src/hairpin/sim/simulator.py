"""Many worlds stepped together: a task, its sensors, and episodes that restart by themselves."""

import zlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Bools, Floats, Ints, Pixels
from hairpin.config.env import SIMULATOR
from hairpin.config.sim.simulator import SimSettings
from hairpin.errors import InputError
from hairpin.formats import SIMULATOR_VERSION
from hairpin.maps.collection import Entry, are_scenarios, entries_of
from hairpin.maps.scene import Scene
from hairpin.sim.flags import allocate_flags, begin_step, end_step, note_starts
from hairpin.sim.jit import Records, kernel
from hairpin.sim.map_tables import MapTables
from hairpin.sim.precompile import precompile
from hairpin.sim.race.task import Race
from hairpin.sim.seeds import Seed, world_seeds
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.sensors.vector import make_state_sensor
from hairpin.sim.sensors.vector.privileged import Privileged
from hairpin.sim.simd import aligned_zeros
from hairpin.sim.snapshots import Snapshots
from hairpin.sim.state import integer, mix, random_bits
from hairpin.sim.step import Observation, Step, as_array, check_actions
from hairpin.sim.task import Task
from hairpin.sim.threads import Threads
from hairpin.sim.traffic.logs import has_someone_to_control
from hairpin.sim.traffic.route_task import RouteTask
from hairpin.sim.traffic.task import Traffic
from hairpin.sim.world_view import WorldView

_MOST_DRAWS = 1000


class Simulator:
    """A simulator steps many worlds together, and restarts their episodes as they end.

    Agent `a` is slot `a % slots` of world `a // slots`. An episode depends on its scene, its seed
    and the actions taken, and not on the number of worlds or threads, nor on its world.
    """

    capabilities = SIMULATOR
    gaps: tuple[str, ...] = ()

    def __init__(
        self,
        scenes: Sequence[Scene],
        settings: SimSettings | None = None,
        *,
        worlds: int = 64,
        seed: int = 0,
        threads: int | None = None,
        policy_frames: bool = False,
        slots: int | None = None,
    ) -> None:
        """With `policy_frames`, the camera gives frames already cropped and shrunk for learning.

        Traffic has as many `slots` a world as its busiest scene needs, unless a number is given.
        """
        if not scenes:
            raise InputError("A simulator needs at least one map.")
        if worlds < 1 or (threads is not None and threads < 1):
            raise InputError(f"worlds and threads must be at least 1, not {worlds} and {threads}.")
        self.scenes, self.settings = scenes, settings or SimSettings()
        self.task = self._new_task(MapTables(scenes), worlds, slots)
        module = import_module(f"hairpin.sim.sensors.{self.settings.sensor}")
        sensor: Sensor = module.make_sensor(self.task, self.settings, policy_frames)
        own_state = [] if sensor.includes_own_state else [make_state_sensor(self.task)]
        self.sensors = [sensor, *own_state]
        if isinstance(self.task, Race) and self.settings.race.privileged:
            self.sensors.append(Privileged(self.task))
        self.state_arrays = self.task.state_arrays + sensor.state_arrays
        self.num_worlds, self.num_agents = worlds, worlds * self.task.slots
        self.action_space = self.task.action_space
        boxes = {key: box for sensor in self.sensors for key, box in sensor.spaces.items()}
        self.observation_space = spaces.Dict(dict(boxes))

        def buffers() -> Observation:
            shape = (worlds, self.task.slots)
            return {key: aligned_zeros(shape + box.shape, box.dtype) for key, box in boxes.items()}

        self._obs, self._final_obs = buffers(), buffers()
        self._agents = self.task.bodies[:, : self.task.slots]
        self._flags = allocate_flags(worlds, self.task.slots)
        self._acting = np.zeros(self.num_agents + 1, np.int64)
        self._acted: Ints = self._acting[:0]
        self._report_bytes = self.task.report.reshape(self.num_agents, 1).view(np.uint8)
        self._views = self._make_views()
        self._threads = Threads(worlds, threads)
        self.observes_terminated = True
        """Without this, only agents that were truncated get a `final_obs`, which is quicker."""
        self.choose_episodes: Callable[[Ints, Ints], tuple[Ints, Ints]] | None = None
        """This maps the scenes and seeds that restarting worlds drew to those that they run."""
        self.before_restart: Callable[[], None] | None = None
        """A step calls this once all have moved, while worlds that are over still show how."""
        self._seed: int | None = seed
        self._options: dict[str, Any] = {"worlds": worlds, "seed": seed, "threads": threads}
        self._options |= {"policy_frames": policy_frames, "slots": slots}

    @property
    def simulator(self) -> Self:
        return self

    @property
    def step_seconds(self) -> float:
        return self.settings.step_seconds

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        """Start a new episode in every world.

        `seed` is one number or one for each world; without it, worlds go on to their next episode.
        `scenes` gives each world's index into `self.scenes`, for this episode only.
        """
        worlds = self.task.worlds
        chosen = None if scenes is None else self._check_scenes(scenes)
        seed = self._seed if seed is None else seed
        if seed is not None:
            worlds["seed"] = world_seeds(seed, self.num_worlds)
        self._seed = None
        everywhere = np.ones(self.num_worlds, bool)
        if chosen is None:
            self._threads.run(lambda span: self._begin(span, everywhere[span], seed is None))
        else:
            _sample_episodes(worlds, everywhere, len(self.scenes), seed is None)
            worlds["scene"] = chosen
            self._threads.run(lambda span: self.task.begin(span, everywhere[span]))
        return self._observe_all()

    def step(self, actions: ArrayLike) -> Step:
        """Apply `actions` [num_agents, ...], clipped to the action space."""
        self._require_reset()
        task = self.task
        given = check_actions(actions, self.action_space, self.num_agents)
        given = given.reshape(self.num_worlds, task.slots, *given.shape[1:])
        self._begin_step()
        self._threads.run(lambda span: task.advance(span, given[span]))
        terms = task.compute_rewards(self._acted, self._view_of)
        if self.before_restart:
            self.before_restart()
        self._threads.run(self._restart_and_observe)
        return self._build_step(terms)

    def episodes(self) -> tuple[Ints, Ints]:
        """Give the scene index and the seed of each world's present episode, [worlds] each."""
        return self.task.worlds["scene"].copy(), self.task.worlds["seed"].copy()

    def poses(self) -> Floats:
        """Return x, y (m) and heading (rad) [num_agents, 3] in the map file's own frame."""
        origins = self.task.map_tables.origins[self.task.worlds["scene"]]
        x, y = self._agents["x"] + origins[:, :1], self._agents["y"] + origins[:, 1:]
        return np.stack([x, y, self._agents["heading"]], axis=-1).reshape(-1, 3)

    def view(self, world: int) -> WorldView:
        """Return a live view of one world's road users, lanes, routes and signals, in metres."""
        return WorldView(self.task, world)

    def snapshot(self) -> Pixels:
        """Copy each world's whole state, random generator included, as bytes [worlds, bytes]."""
        self._require_reset()
        return self._snapshots.take()

    def restore(self, snapshot: Pixels, worlds: ArrayLike | None = None) -> Step:
        """Put rows of a snapshot into `worlds` (indices or a mask; all by default).

        The snapshot has one row for each of `worlds`, or a single row for them all, or one for
        each world of the simulator, of which only those of `worlds` are used.
        """
        if worlds is not None:
            self._require_reset()
        targets = np.arange(self.num_worlds) if worlds is None else self._check_worlds(worlds)
        self._snapshots.put(snapshot, targets)
        self._seed = None
        return self._observe_all()

    def save_state(self) -> dict[str, Array]:
        return {"worlds": self.snapshot(), "version": np.array([SIMULATOR_VERSION])}

    def load_state(self, state: dict[str, Array]) -> Step:
        """Restore saved worlds. Those of another version that no longer fit begin new episodes."""
        rows, version = state["worlds"], state.get("version", [1])
        if np.array_equal(version, [SIMULATOR_VERSION]) or self._snapshots.fit(rows):
            return self.restore(rows)
        return self.reset(zlib.crc32(rows.tobytes()))

    def close(self) -> None:
        self._threads.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Build a copy afresh and restore it, since copying would part arrays from their views."""
        build = partial(type(self), self.scenes, self.settings, **self._options)
        return build, (), self.snapshot() if self._seed is None else None

    def __setstate__(self, snapshot: Pixels) -> None:
        self.restore(snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _snapshots(self) -> Snapshots:
        return Snapshots(self.task, self.state_arrays)

    def _new_task(self, map_tables: MapTables, worlds: int, slots: int | None) -> Task:
        """Make the task. A remote simulator has its own, in which another program moves cars."""
        sim = self.settings
        precompile(Simulator, entries_of(self.scenes)[0], sim)
        if sim.task == "race":
            return Race(map_tables, worlds, sim.race, sim.car, sim.action_repeat)
        if are_scenarios(map_tables.scenes):
            from hairpin.sim.scenarios.task import ScenarioTask  # other traffic starts without it

            return ScenarioTask(map_tables, worlds, sim.traffic, sim.car, sim.action_repeat)
        if sim.traffic.start == "route":
            return RouteTask(map_tables, worlds, sim.traffic, sim.car, sim.action_repeat)
        return Traffic(map_tables, worlds, sim.traffic, sim.car, sim.action_repeat, slots)

    def _restart_and_observe(self, span: slice) -> None:
        flags, report = self._flags.within(span), self.task.report[span]
        last, finished = np.zeros(report.shape, bool), np.empty(len(report), bool)
        any_last, any_finished = end_step(report, flags, self.observes_terminated, last, finished)
        if any_last:
            self._observe(span, last, self._final_obs)
        if any_finished:
            self._begin(span, finished, True)
        self._observe(span, flags.active, self._obs)

    def _view_of(self, agent: int) -> tuple[WorldView, int]:
        world, slot = divmod(agent, self.task.slots)
        return self.view(world), slot

    def _begin_step(self) -> None:
        count = begin_step(self._report_bytes, self._flags, self._acting, len(self._acted))
        self._acted = self._acting[:count]

    def _begin(self, span: slice, starting: Bools, new_seed: bool) -> None:
        """Draw episodes, and draw again for any that turns out to have nobody to control."""
        for attempt in range(_MOST_DRAWS):
            worlds = self.task.worlds[span]
            _sample_episodes(worlds, starting, len(self.scenes), new_seed or attempt > 0)
            if self.choose_episodes:
                scenes, seeds = worlds["scene"], worlds["seed"]
                chosen, seeds[starting] = self.choose_episodes(scenes[starting], seeds[starting])
                _sample_episodes(worlds, starting, len(self.scenes), False)  # from the chosen seeds
                scenes[starting] = chosen
            self.task.begin(span, starting)
            starting = starting.copy()
            if note_starts(self.task.bodies[span], self._flags.within(span), starting):
                return
        raise InputError(
            f"{_MOST_DRAWS} episodes in a row had nobody to control. The scenes have no such "
            "agents, or their lanes no room for a vehicle and sim.traffic.spawn.goal_distance."
        )

    def _observe(self, span: slice, wanted: Bools, buffers: Observation) -> None:
        out = {key: buffer[span] for key, buffer in buffers.items()}
        for sensor in self.sensors:
            sensor.observe(span, wanted, out)

    def _observe_all(self) -> Step:
        """Return the current observations, with nothing having happened."""
        self._begin_step()
        self._acted = self._acting[:0]
        active, fresh = self._flags[:2]
        active[:], fresh[:] = self._agents["active"], self._agents["fresh"]
        self._threads.run(lambda span: self._observe(span, active[span], self._obs))
        return self._build_step(self.task.compute_rewards(self._acted, self._view_of))

    def _make_views(self) -> dict[str, dict[str, Array]]:
        """Return the parts of a step that are views of the same arrays every time, by agent."""

        def by_agent(buffers: Observation) -> Observation:
            return {key: value.reshape(-1, *value.shape[2:]) for key, value in buffers.items()}

        task, report = self.task, self.task.report.ravel()
        return {
            "obs": by_agent(self._obs),
            "final_obs": by_agent(self._final_obs),
            "events": {name: report[name] for name in task.events}
            | {"hit": self._flags.name_hits()},
            "totals": {name: report[name] for name in task.totals},
            "measured": {name: report[field] for name, field in task.measured.items()},
        }

    def _build_step(self, terms: dict[str, Floats]) -> Step:
        reward = np.zeros(self.num_agents, np.float32)
        for term in terms.values():
            reward += term
        step = Step(
            reward=reward,
            terminated=self._flags.terminated.flatten(),
            truncated=self._flags.truncated.flatten(),
            first=self._flags.fresh.flatten(),
            active=self._flags.active.flatten(),
            reward_terms=terms,
            **{name: views.copy() for name, views in self._views.items()},
        )
        return self.task.annotate(step)

    def _require_reset(self) -> None:
        if self._seed is not None:
            raise InputError("Call reset() first.")

    def _check_worlds(self, worlds: ArrayLike) -> Ints:
        given = as_array(worlds, "worlds").ravel()
        try:
            return np.asarray(np.arange(self.num_worlds)[given if given.size else []])
        except IndexError as error:
            raise InputError(
                f"worlds must be indices or a mask of the {self.num_worlds} worlds: {error}."
            ) from error

    def _check_scenes(self, scenes: Sequence[int]) -> Ints:
        chosen = as_array(scenes, "scenes")
        fits = chosen.shape == (self.num_worlds,) and chosen.dtype.kind in "iu"
        if not fits or chosen.min() < 0 or chosen.max() >= len(self.scenes):
            raise InputError(
                f"scenes must give each of the {self.num_worlds} worlds an index from 0 to "
                f"{len(self.scenes) - 1}."
            )
        return chosen


def has_agents(scene: Entry, settings: SimSettings) -> bool:
    return settings.task == "race" or has_someone_to_control(scene, settings.traffic)


@kernel
def _sample_episodes(worlds: Records, starting: Bools, scenes: int, new_seed: bool) -> None:
    for w in range(len(worlds)):
        if starting[w]:
            world = worlds[w]
            if new_seed:
                world.seed = random_bits(world)
            world.rng = mix(world.seed)
            world.scene, world.tick = integer(world, scenes), 0
