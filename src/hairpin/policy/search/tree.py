"""Many trees that grow in step, one node each for every simulation."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.algorithms import SearchSettings
from hairpin.policy.distributions import RowRandom
from hairpin.policy.search import kernels
from hairpin.sim.jit import as_record

# The noise that PUCT mixes into the root's prior to explore, as in MuZero.
_DIRICHLET_ALPHA, _DIRICHLET_SHARE = 0.3, 0.25


class Priors(NamedTuple):
    """Holds what the network makes of one state for each tree."""

    value: Floats
    prior: Floats
    """[trees, width], which is 0 for illegal actions and for no others."""
    surprise: Floats
    """[trees, width] minus the log of each action's probability or density."""


class Summary(NamedTuple):
    choice: Ints
    """[trees] the edge of the root to take."""
    weights: Floats
    """[trees, width] the improved policy over the root's edges."""
    visits: Ints
    q: Floats
    """[trees, width] the value of each edge, where it has visits."""
    value: Floats
    """[trees] the root's, by the backup."""


def count_draws(settings: SearchSettings) -> int:
    """Count the actions to draw at each node, which is as many as any node can try."""
    widest = math.ceil(settings.widening * settings.simulations**settings.widening_power)
    at_root = settings.candidates if settings.method == "gumbel" else 1
    return min(max(widest, at_root), settings.simulations)


class Trees:
    """Call `start`, then `descend` and `attach` once for each simulation, then `summarise`."""

    def __init__(
        self, most_trees: int, width: int, drawn: bool, settings: SearchSettings, gamma: float
    ) -> None:
        """`drawn` says that edges are draws from the policy, not all the actions that there are."""
        self.settings, self.drawn, self.is_gumbel = settings, drawn, settings.method == "gumbel"
        shape = most_trees, settings.simulations + 1
        self._storage = np.zeros(shape, kernels.NODE), np.zeros((*shape, width), kernels.EDGE)
        self.rules = as_record(
            settings,
            gamma=float(gamma),
            gumbel=self.is_gumbel,
            drawn=drawn,
            by_maximum=settings.backup == "max",
        )

    def start(self, root: Priors, random: RowRandom | None) -> None:
        """With `random`, the search explores and its choice is a draw."""
        count, shape = len(root.value), root.prior.shape
        self.nodes, self.edges = (array[:count] for array in self._storage)
        self.nodes.view(np.uint8).fill(0)
        self.noise = random.gumbel(size=shape) if random else np.zeros(shape)
        if random and not (self.is_gumbel or self.drawn):
            draws = random.standard_gamma(np.full(shape, _DIRICHLET_ALPHA)) * (root.prior > 0)
            mixed = _DIRICHLET_SHARE * draws / draws.sum(axis=1, keepdims=True)
            root = root._replace(prior=(1 - _DIRICHLET_SHARE) * root.prior + mixed)
        self._fill(slice(None), 0, root)
        self.nodes["visits"][:, 0] = 1
        for field in ("value", "low", "high"):
            self.nodes[field][:, 0] = root.value
        counts = np.minimum((root.prior > 0).sum(axis=1), self.settings.candidates).tolist()
        self.turns = np.array(
            [halving_schedule(n, self.settings.simulations) for n in counts]
        ).T.copy()
        self.leaves, self.simulation = np.zeros((count, 2), np.int64), 0

    def descend(self) -> tuple[Ints, Ints, Ints]:
        """Find the trees that have a new edge to try, and give each one's node and that edge."""
        turns = self.turns[self.simulation]
        kernels.descend(self.nodes, self.edges, self.rules, self.noise, turns, self.leaves)
        self.simulation += 1
        self.growing = np.flatnonzero(self.leaves[:, 1] >= 0)
        return self.growing, self.leaves[self.growing, 0], self.leaves[self.growing, 1]

    def attach(self, reward: Floats, terminated: Bools, truncated: Bools, found: Priors) -> None:
        """Add the nodes that those edges led to. At a time limit, a state keeps its value."""
        trees, new = self.growing, self.simulation
        self._fill(trees, new, found._replace(value=np.where(terminated, 0, found.value)))
        self.nodes["reward"][trees, new] = reward
        self.nodes["final"][trees, new] = terminated | truncated
        kernels.attach(self.nodes, self.edges, self.rules, self.leaves, new)

    def summarise(self) -> Summary:
        weights, choice = np.zeros(self.noise.shape), np.zeros(len(self.nodes), np.int64)
        kernels.summarise(self.nodes, self.edges, self.rules, self.noise, weights, choice)
        children = self.edges["child"][:, 0]
        below = np.take_along_axis(self.nodes, children, axis=1)
        q = below["reward"] + self.rules["gamma"] * below["value"]
        visits = below["visits"] * (children > 0)
        return Summary(choice, weights, visits, q, self.nodes["value"][:, 0].copy())

    def _fill(self, trees: Ints | slice, node: int, found: Priors) -> None:
        self.nodes["estimate"][trees, node] = found.value
        fields: dict[str, Array | int] = {"child": 0, "legal": found.prior > 0}
        for name, values in (fields | {"prior": found.prior, "surprise": found.surprise}).items():
            self.edges[name][trees, node] = values


@cache
def halving_schedule(candidates: int, simulations: int) -> tuple[int, ...]:
    """List, for each simulation, how many visits the root's action that gets it has had before.

    Candidates take turns, in phases of about equal length, and each phase leaves the better half.
    """
    turns: list[int] = []
    phases, visits = max(math.ceil(math.log2(candidates)), 1), 0
    left = candidates
    while len(turns) < simulations:
        for _ in range(max(simulations // (phases * left), 1)):
            turns += [visits] * left
            visits += 1
        left = min(max(left // 2, 2), left)
    return tuple(turns[:simulations])
