"""Search from the present state of an environment: the trees, the network and the model in turn."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.algorithms import SearchSettings
from hairpin.envs.contract import MASK_KEY, Environment, simulator_of
from hairpin.envs.gym_batch import GymBatch
from hairpin.envs.gym_model import check_copies, make_gym_model
from hairpin.envs.model import Model, SimulatorModel
from hairpin.errors import InputError
from hairpin.policy.devices import torch_threads
from hairpin.policy.distributions import ILLEGAL, RowRandom, log_softmax, subkeys
from hairpin.policy.neural import BATCH, NetworkPolicy
from hairpin.policy.search.tree import Priors, Summary, Trees, count_draws
from hairpin.sim.step import NotFiniteError

_PROPOSING, _RESEEDING, _EXPLORING = range(3)  # what each of a node's random keys is for
_MOST_SURPRISE = 60.0  # keeps the prior of every legal action above 0 in float32


class SearchResult(NamedTuple):
    """Every array has a row for each agent that was searched for."""

    action: Array
    samples: Array
    """[agents, width, ...] the root's actions, in the units of the network's distribution."""
    root: Priors
    summary: Summary


class Searcher:
    """Each agent has its own tree, in which any others of its world act as the network would.

    A node has every action of a `Discrete` space, and `width` draws from any other. Every random
    number follows from the episode's seed, the step and the agent's slot.
    """

    def __init__(self, policy: NetworkPolicy, env: Environment, settings: SearchSettings) -> None:
        assert settings.simulations > 0
        assert settings.gamma is not None
        self.policy, self.settings, self.slots = policy, settings, env.num_agents // env.num_worlds
        self.most_trees = min(env.num_agents, max(env.num_worlds, BATCH))
        self.model = _make_model(env, policy, self.most_trees, settings.repeat)
        space = env.action_space
        self.drawn = not isinstance(space, spaces.Discrete)
        self.width = count_draws(settings) if self.drawn else spaces.flatdim(space)
        self.discount = settings.gamma**settings.repeat  # of a decision
        self.trees = Trees(self.most_trees, self.width, self.drawn, settings, self.discount)
        nodes, shape = (self.most_trees, settings.simulations + 1), space.shape or ()
        self.edge_actions = np.zeros((*nodes, self.width, *shape), space.dtype)
        self.usual_actions = np.zeros((*nodes, self.slots, *shape), space.dtype)
        self.memories = np.zeros((*nodes, self.slots, policy.state_size), np.float32)

    def search(
        self, obs: Mapping[str, Array], memory: Floats, agents: Ints, explore: bool = False
    ) -> SearchResult:
        """`obs` and the network's `memory` are those of all the environment's agents.

        The first action that a node tries is the network's own, but at a root that is to `explore`.
        """
        world_keys, snapshot = subkeys(*self.model.seeds_and_steps()), self.model.snapshot()
        active, parts = self.model.active(), []
        with torch.inference_mode(), torch_threads(1):
            for first in range(0, len(agents), self.most_trees):
                worlds, self.own = np.divmod(agents[first : first + self.most_trees], self.slots)
                keys = subkeys(world_keys[worlds], self.own)
                keys = subkeys(keys[:, None], np.arange(self.settings.simulations + 1))
                self.keys = subkeys(keys[..., None], [_PROPOSING, _RESEEDING, _EXPLORING])
                rows = (worlds[:, None] * self.slots + np.arange(self.slots)).ravel()
                seen = {key: values[rows] for key, values in obs.items()}
                parts.append(
                    self._grow(snapshot[worlds], seen, memory[rows], active[rows], explore)
                )
        return cast(SearchResult, _concatenate(parts))

    def _grow(
        self, roots: Array, obs: Mapping[str, Array], memory: Floats, active: Bools, explore: bool
    ) -> SearchResult:
        everyone = np.arange(len(roots))
        states = np.empty((self.settings.simulations + 1, *roots.shape), roots.dtype)
        states[0] = roots
        root, samples = self._expand(everyone, 0, obs, memory, active, explore)
        self.trees.start(root, RowRandom(self.keys[:, 0, _EXPLORING]) if explore else None)
        for new in range(1, len(states)):
            trees, nodes, edges = self.trees.descend()
            if not len(trees):
                continue
            own = np.arange(len(trees)) * self.slots + self.own[trees]
            actions = self.usual_actions[trees, nodes].reshape(-1, *self.edge_actions.shape[3:])
            actions[own] = self.edge_actions[trees, nodes, edges]
            seeds = self.keys[trees, new, _RESEEDING]
            after = self.model.advance(states[nodes, trees], actions, seeds)
            if not np.isfinite(after.reward).all():
                raise NotFiniteError("The environment gave a reward that is NaN or infinite.")
            states[new, trees] = after.states
            memory = self.memories[trees, nodes].reshape(len(actions), self.policy.state_size)
            leaf, _ = self._expand(trees, new, after.obs, memory, after.active)
            self.trees.attach(after.reward[own], after.terminated[own], after.truncated[own], leaf)
        summary = self.trees.summarise()
        return SearchResult(self.edge_actions[everyone, 0, summary.choice], samples, root, summary)

    def _expand(
        self,
        trees: Ints,
        node: int,
        obs: Mapping[str, Array],
        memory: Floats,
        active: Bools,
        explore: bool = False,
    ) -> tuple[Priors, Array]:
        """Ask the network about a new node of each of `trees`, and about the other agents there.

        Also return [trees, width, dimensions] the node's actions, in the distribution's own units.
        """
        asked = active.reshape(len(trees), self.slots).copy()
        asked[np.arange(len(trees)), self.own[trees]] = True
        if not asked.all():
            obs, memory = {k: x[asked.ravel()] for k, x in obs.items()}, memory[asked.ravel()]
        decision, (rows, slots) = self.policy.forward(obs, memory), np.nonzero(asked)
        self.usual_actions[trees[rows], node, slots] = decision.action
        self.memories[trees[rows], node, slots] = decision.state
        own, count = slots == self.own[trees[rows]], len(trees)
        assert decision.output is not None
        assert decision.value is not None
        output, value = decision.output[own], decision.value[own]
        if not np.isfinite(output.sum() + value.sum()):
            raise NotFiniteError("In search, an observation or the network gave NaN or infinity.")
        if self.drawn:
            # In batches of one size, for the same reason as the network's.
            keys, size = self.keys[trees, node, _PROPOSING], self.policy.batch
            batches = np.arange(-(-count // size) * size).reshape(-1, size) % count
            draws = [self._draw(output[each], keys[each], explore) for each in batches]
            samples, surprise = (np.concatenate(x)[:count] for x in zip(*draws, strict=True))
            prior = np.full((count, self.width), 1 / self.width)
        else:
            samples = np.tile(np.arange(self.width)[:, None], (count, 1, 1))
            log_probs = log_softmax(output)
            surprise = np.minimum(-log_probs, _MOST_SURPRISE)
            prior = np.exp(-surprise) * (log_probs > ILLEGAL / 2)
        actions = self.policy.network.distribution.to_action(samples.reshape(prior.size, -1))
        self.edge_actions[trees, node] = actions.reshape(*prior.shape, *actions.shape[1:])
        return Priors(value, prior, surprise), samples

    def _draw(self, output: Floats, keys: Array, explore: bool) -> tuple[Array, Floats]:
        """Return draws for each row, and their surprise, which is left at 0 if nothing needs it."""
        network, shape = self.policy.network, (len(output), self.width)
        each_once = torch.from_numpy(output).to(network.device)
        repeated = each_once.repeat_interleave(self.width, 0)
        random = RowRandom(subkeys(keys[:, None], np.arange(self.width)).ravel())
        samples = network.distribution.sample(repeated, random)
        if not explore:
            samples[:: self.width] = network.distribution.best(each_once)
        surprise = np.zeros(len(samples), np.float32)
        if explore or self.settings.temperature > 0:
            surprise = -network.distribution.log_prob(repeated, samples).numpy(force=True)
        return samples.numpy(force=True).reshape(*shape, -1), surprise.reshape(shape)


def _make_model(env: Environment, policy: NetworkPolicy, worlds: int, repeat: int) -> Model:
    if sim := simulator_of(env):
        return SimulatorModel(sim, worlds, repeat, policy.view == sim.settings.camera.view)
    if not isinstance(env, GymBatch):
        raise InputError(
            f"Search needs an environment that it can copy, and a {type(env).__name__} is not one. "
            "Bind a simulator, or hairpin.make_batch(ID)."
        )
    if repeat > 1 and MASK_KEY in env.observation_space.spaces:
        raise InputError("search.repeat must be 1 with action masks: a held action may be illegal.")
    check_copies(env.settings)
    return make_gym_model(env, repeat)


def _concatenate(parts: Sequence[Any]) -> Any:
    """Join arrays, or named tuples of them field by field."""
    if isinstance(parts[0], tuple):
        return type(parts[0])(*map(_concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)
