"""Training on scenarios beside ordinary traffic, and most of all on a policy's known failures."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Floats, Ints
from hairpin.config.env import SIMULATOR
from hairpin.config.ranges import highest, value_of
from hairpin.envs.sampler import EpisodeSampler, SampledSimulator
from hairpin.errors import InputError
from hairpin.maps.collection import LazyScenes, entries_of
from hairpin.maps.scenarios.stage import Staged, as_staged
from hairpin.maps.scene import Scene
from hairpin.sim.scenarios.task import scenario_task
from hairpin.sim.seeds import Seed
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step, as_array

# Of twelve episodes, four are fresh draws, one is a failure, and seven are its neighbours.
_PARTS, _FRESH, _EXACT = 12, 4, 1
_REACH = 0.15  # of each range, by which a neighbour may differ
_PREFIX = "scenarios."


def group_failures(scenes: Sequence[Scene]) -> dict[Staged, list[Floats]]:
    """Map each scenario to its failures among `scenes`, as shares [ranges] of its ranges."""
    sources: dict[str, Staged] = {}
    failures: dict[Staged, list[Floats]] = defaultdict(list)
    for staged in map(as_staged, entries_of(scenes)):
        source = staged.source
        found = failures[sources.setdefault(source.fingerprint, source)]
        if source is not staged:
            ranges, drawn = source.scenario.ranges().items(), staged.scenario
            found.append(np.array([x.share_of(highest(value_of(drawn, key))) for key, x in ranges]))
    return dict(failures)


class FailureSampler(EpisodeSampler):
    """Gives scenarios equal turns, and draws most of their episodes at or near a known failure.

    Fresh draws remain, so that the policy also meets the cases that call for no caution.
    """

    def __init__(self, scenes: Sequence[Scene], *arguments: int) -> None:
        """The other arguments are those of uniform sampling."""
        groups = group_failures(scenes)
        super().__init__(LazyScenes(groups), *arguments)
        self._failures = {each.fingerprint: found for each, found in groups.items()}

    def open(self, make: Callable[..., Simulator]) -> SampledSimulator:
        def make_pool(scenes: Sequence[Scene], **options: Any) -> Simulator:
            failures = [self._failures[each.fingerprint] for each in entries_of(scenes)]
            sim = make(scenes, **options)
            scenario_task(sim).choose_shares = lambda *drawn: _move_to_failures(failures, *drawn)
            return sim

        return SampledSimulator(self, make_pool)


def _move_to_failures(
    failures: Sequence[Sequence[Floats]], scenes: Ints, seeds: Ints, shares: Floats
) -> None:
    for scene, seed, row in zip(scenes.tolist(), seeds.tolist(), shares, strict=True):
        lot, part = divmod(seed, _PARTS)
        if failures[scene] and part >= _FRESH:
            failure = failures[scene][lot % len(failures[scene])]
            own, reach = row[: len(failure)], _REACH * (part >= _FRESH + _EXACT)
            own[:] = np.clip(failure + reach * (2 * own - 1), 0, 1)


class MixedSimulator:
    """Steps ordinary traffic and scenarios as one environment, with the scenarios' agents last.

    A world of traffic has room for many agents and a scenario needs one, so each kind keeps its
    own worlds. That is only for learners that see agents and no worlds.
    """

    capabilities = SIMULATOR
    gaps: tuple[str, ...] = ()

    def __init__(self, ordinary: SampledSimulator, scenarios: SampledSimulator) -> None:
        self.ordinary, self.scenarios = ordinary, scenarios
        self.scenes = ordinary.scenes
        self.num_worlds = ordinary.num_worlds + scenarios.num_worlds
        self.num_agents = ordinary.num_agents + scenarios.num_agents
        self.observation_space, self.action_space = (
            ordinary.observation_space,
            ordinary.action_space,
        )

    @property
    def simulator(self) -> Simulator:
        return self.ordinary.simulator

    def reset(self, seed: Seed | None = None, scenes: Sequence[int] | None = None) -> Step:
        if not isinstance(seed, int | None):
            raise InputError("Worlds of two kinds take one seed for all.")
        return _join(self.ordinary.reset(seed, scenes), self.scenarios.reset(seed))

    def step(self, actions: ArrayLike) -> Step:
        first, second = np.split(as_array(actions, "Actions"), [self.ordinary.num_agents])
        return _join(self.ordinary.step(first), self.scenarios.step(second))

    def save_state(self) -> dict[str, Array]:
        own = {_PREFIX + key: value for key, value in self.scenarios.save_state().items()}
        return self.ordinary.save_state() | own

    def load_state(self, state: dict[str, Array]) -> Step:
        own = {k.removeprefix(_PREFIX): x for k, x in state.items() if k.startswith(_PREFIX)}
        return _join(self.ordinary.load_state(state), self.scenarios.load_state(own))

    def close(self) -> None:
        self.ordinary.close()
        self.scenarios.close()


def _join(*steps: Step) -> Step:
    """Join steps of different agents. What only some of them report is unmeasured for the rest."""
    sizes = [len(step.reward) for step in steps]

    def join(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        kinds = {name: values.dtype for part in parts for name, values in part.items()}
        return {
            name: np.concatenate(
                [
                    x[name] if name in x else np.zeros(n, kind)
                    for x, n in zip(parts, sizes, strict=True)
                ]
            )
            for name, kind in kinds.items()
        }

    flags = ("reward", "terminated", "truncated", "first", "active")
    tables = ("obs", "final_obs", "events", "reward_terms", "totals")
    measured = [
        {
            name: step.measured.get(name, np.ones(size, bool))
            for name in (*step.events, *step.totals)
        }
        for step, size in zip(steps, sizes, strict=True)
    ]
    fields: dict[str, Any] = {x: np.concatenate([getattr(s, x) for s in steps]) for x in flags}
    fields |= {name: join([getattr(step, name) for step in steps]) for name in tables}
    return Step(**fields, measured=join(measured))
