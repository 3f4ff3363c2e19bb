"""A whole episode in the world view, and users' own metrics, which are functions of one."""

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.schema import Config
from hairpin.config.suites import Suite
from hairpin.errors import InputError
from hairpin.evaluation.metrics.custom import total_name
from hairpin.evaluation.observers import MakeObserver
from hairpin.maps.scene import Scene
from hairpin.plugins import load_plugin
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.simulator import Simulator
from hairpin.sim.world_view import Goal, LoggedPath, RoadUsers, StopLines

MOST_WORLDS = 16  # at once, since every step of every road user is kept until they have ended
_LARGEST = 1e38  # that a record can hold


@dataclass(frozen=True, eq=False)
class Episode:
    """This is what a metric of your own is given: one agent's episode, from its start to its end.

    Its arrays are those of `WorldView` with time as a first axis, and cannot be written to.
    """

    scene: Scene
    agent: int
    """This is the agent's index among the road users."""
    times: Floats
    """These are the seconds [steps + 1] at the start and after each step."""
    road_users: RoadUsers
    """Their `positions` are [steps + 1, n, 2], and so on. Only those that are `present` count."""
    stop_lines: StopLines
    """Their `states` are [steps + 1, lines], and their `ends` [lines, 2, 2]."""
    goal: Goal | None
    """This is where the agent was bound at the start, or None in a race."""
    logged_path: LoggedPath | None
    """This is what the human in its place did, if there was one. The episode starts at `now`."""
    record: EpisodeRecord
    """This has its `outcome`, `events` and `actions`."""

    @property
    def ego(self) -> RoadUsers:
        """This is the agent alone, whose `positions` are [steps + 1, 2], and so on."""
        return RoadUsers._make(each[:, self.agent] for each in self.road_users)


Measure = Callable[[Episode], dict[str, float]]


class EpisodeObserver:
    """This keeps all that the worlds show, and hands each agent's episode to `measure`."""

    def __init__(self, measure: Measure, sim: Simulator, agents: Ints) -> None:
        self.measure_episode, self.step_seconds = measure, sim.step_seconds
        self.worlds, slots = np.divmod(agents, sim.task.slots)
        self.views = {world: sim.view(world) for world in self.worlds.tolist()}
        self.maps = {world: (x.scene, x.stop_lines().ends) for world, x in self.views.items()}
        pairs = zip(map(self.views.__getitem__, self.worlds), slots.tolist(), strict=True)
        self.starts = [(view.goal(slot), view.logged_path(slot)) for view, slot in pairs]
        self.steps: dict[int, list[tuple[RoadUsers, Ints]]] = {world: [] for world in self.views}

    def observe(self, running: Bools) -> None:
        for world in set(self.worlds[running].tolist()):
            view = self.views[world]
            self.steps[world].append((view.road_users(), view.stop_lines().states))

    def measure(self, records: Sequence[EpisodeRecord]) -> list[dict[str, float]]:
        totals = []
        for world, (scene, ends) in self.maps.items():
            moments, signals = zip(*self.steps.pop(world), strict=True)
            users, states = (
                RoadUsers._make(map(np.stack, zip(*moments, strict=True))),
                np.stack(signals),
            )
            # An agent is taken away in the step that ends it, which is when it matters most.
            users.present[1:] |= (users.present & users.controlled)[:-1] & ~users.controlled[1:]
            for array in (*users, states, ends):
                array.flags.writeable = False
            for index in np.flatnonzero(self.worlds == world).tolist():
                record = records[index]
                times = np.arange(count := len(record.actions) + 1) * self.step_seconds
                if record.totals.get("seconds", math.inf) < times[-1] - 1e-3:  # within a step
                    times[-1] = record.totals["seconds"]
                seen = RoadUsers._make(x[:count] for x in users), StopLines(ends, states[:count])
                episode = Episode(scene, record.agent, times, *seen, *self.starts[index], record)
                totals.append(self.measure_episode(episode))
        return totals


def custom_observers(suite: Suite) -> list[MakeObserver]:
    """Import the functions of a suite's own metrics, which the caller has to trust."""
    functions = {name: _load(x.function) for name, x in suite.custom_metrics.items()}
    return [partial(EpisodeObserver, partial(_call, functions))] if functions else []


def fit_to_custom_metrics(config: Config) -> Config:
    """Run few worlds at once, and in one thread, which users' code may expect."""
    worlds = min(config.evaluation.worlds, MOST_WORLDS)
    evaluation = config.evaluation.model_copy(update={"worlds": worlds})
    return config.model_copy(update={"evaluation": evaluation, "threads": 1})


def _load(reference: str) -> Callable[[Episode], object]:
    function: Callable[[Episode], object] = load_plugin(reference)
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError) as error:
        raise InputError(f"{reference} should be a function of one episode.") from error
    return function


def _call(
    functions: Mapping[str, Callable[[Episode], object]], episode: Episode
) -> dict[str, float]:
    totals = {}
    for name, function in functions.items():
        where = f"episode {episode.record.episode}, agent {episode.agent}"
        try:
            value = function(episode)
        except Exception as error:
            error.add_note(f"The metric {name} raised this in {where}.")
            raise
        if value is None:
            continue
        number = (
            value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
        )
        if not (isinstance(number, int | float) and abs(number) <= _LARGEST):
            raise InputError(
                f"The metric {name} returned {reprlib.repr(number)} in {where}. It should return "
                "one finite number, True or False, or None where it cannot be measured."
            )
        totals[total_name(name)] = float(number)
    return totals
