"""Search from the present state of an environment: the trees, the network and the model in turn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.config.algorithms import SearchSettings
from hairpin.envs.contract import MASK_KEY, Environment
from hairpin.envs.gym_batch import GymBatch
from hairpin.envs.gym_model import check_copies, make_gym_model
from hairpin.envs.model import Model, SimulatorModel
from hairpin.errors import InputError
from hairpin.policy.devices import torch_threads
from hairpin.policy.distributions import ILLEGAL, RowRandom, subkeys
from hairpin.policy.neural import BATCH, NetworkPolicy
from hairpin.policy.search.tree import Appraisal, Conclusion, Forest, drawn_width
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import NotFiniteError

# What each of a simulation's keys is for.
_PROPOSING, _RESEEDING, _EXPLORING = range(3)


_MOST_SURPRISE = 60.0  # keeps the prior of every legal action above 0 in float32


class Proposals(NamedTuple):
    appraisal: Appraisal
    samples: Array
    """[nodes, width, dimensions] in the distribution's own units."""
    actions: Array
    """[nodes, width, ...] the same in the environment's."""


class Proposer:
    """Lists every action of a `Discrete` space, and draws `width` from any other."""

    def __init__(self, policy: NetworkPolicy, width: int, drawn: bool) -> None:
        self.policy, self.width, self.drawn = policy, width, drawn

    def propose(
        self, output: Floats, value: Floats, keys: Array, *, lead: bool, densities: bool
    ) -> Proposals:
        """With `lead`, the first of the draws gives way to the network's deterministic action.

        Without `densities`, the surprise of draws is left at 0.
        """
        count, size = len(output), self.policy.batch
        if self.drawn:
            # In batches of one size, for the same reason as the network's.
            rows = np.arange(-(-count // size) * size).reshape(-1, size) % count
            batches = [self._draw(output[each], keys[each], lead, densities) for each in rows]
            samples, surprise = (np.concatenate(x)[:count] for x in zip(*batches, strict=True))
            prior = np.full((count, self.width), 1 / self.width)
        else:
            samples = np.tile(np.arange(self.width)[:, None], (count, 1, 1))
            logits = output - output.max(axis=1, keepdims=True)
            surprise = np.log(np.exp(logits).sum(axis=1, keepdims=True)) - logits
            surprise = np.minimum(surprise, _MOST_SURPRISE)
            prior = np.exp(-surprise) * (logits > ILLEGAL / 2)
        flat = self.policy.network.distribution.to_action(samples.reshape(count * self.width, -1))
        actions = flat.reshape(count, self.width, *flat.shape[1:])
        return Proposals(Appraisal(value, prior, surprise), samples, actions)

    def _draw(
        self, output: Floats, keys: Array, lead: bool, densities: bool
    ) -> tuple[Array, Floats]:
        network, shape = self.policy.network, (len(output), self.width)
        each_once = torch.from_numpy(output).to(network.device)
        repeated = each_once.repeat_interleave(self.width, 0)
        random = RowRandom(subkeys(keys[:, None], np.arange(self.width)).ravel())
        samples = network.distribution.sample(repeated, random)
        if lead:
            samples[:: self.width] = network.distribution.best(each_once)
        surprise = np.zeros(len(samples), np.float32)
        if densities:
            surprise = -network.distribution.log_prob(repeated, samples).numpy(force=True)
        return samples.numpy(force=True).reshape(*shape, -1), surprise.reshape(shape)


class SearchResult(NamedTuple):
    """For each agent that was searched for."""

    action: Array
    samples: Array
    """[agents, width, ...] the root's actions, in the units of the network's distribution."""
    root: Appraisal
    conclusion: Conclusion


class Searcher:
    """Each agent has its own tree, in which any others of its world act as the network would.

    Every random number follows from the episode's seed, the moment and the agent's slot.
    """

    def __init__(self, policy: NetworkPolicy, env: Environment, settings: SearchSettings) -> None:
        assert settings.simulations > 0
        assert settings.gamma is not None
        self.policy, self.settings, self.slots = policy, settings, env.num_agents // env.num_worlds
        self.most_trees = min(env.num_agents, max(env.num_worlds, BATCH))
        self.model = _model_of(env, policy, self.most_trees, settings.repeat)
        space = env.action_space
        drawn = not isinstance(space, spaces.Discrete)
        width = int(space.n) if isinstance(space, spaces.Discrete) else drawn_width(settings)
        self.proposer = Proposer(policy, width, drawn)
        self.discount = settings.gamma**settings.repeat  # of a decision
        self.forest = Forest(self.most_trees, width, drawn, settings, self.discount)
        nodes, shape = (self.most_trees, settings.simulations + 1), space.shape or ()
        self.edge_actions = np.zeros((*nodes, width, *shape), space.dtype)
        self.usual_actions = np.zeros((*nodes, self.slots, *shape), space.dtype)
        self.memories = np.zeros((*nodes, self.slots, policy.state_size), np.float32)

    def search(
        self, obs: Mapping[str, Array], memory: Floats, agents: Ints, explore: bool = False
    ) -> SearchResult:
        """`obs` and the network's `memory` are those of all the environment's agents.

        The first action that a node tries is the network's own, but at a root that is to `explore`.
        """
        keys, snapshot = subkeys(*self.model.seeds_and_steps()), self.model.snapshot()
        active = self.model.active()
        parts = []
        with torch.inference_mode(), torch_threads(1):
            for first in range(0, len(agents), self.most_trees):
                worlds, self.own = np.divmod(agents[first : first + self.most_trees], self.slots)
                self.keys = self._keys(subkeys(keys[worlds], self.own))
                rows = (worlds[:, None] * self.slots + np.arange(self.slots)).ravel()
                seen = {key: values[rows] for key, values in obs.items()}
                parts.append(
                    self._grow(snapshot[worlds], seen, memory[rows], active[rows], explore)
                )
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _keys(self, of_trees: Array) -> Array:
        """[trees, nodes, purposes]"""
        of_nodes = subkeys(of_trees[:, None], np.arange(self.settings.simulations + 1))
        return subkeys(of_nodes[..., None], [_PROPOSING, _RESEEDING, _EXPLORING])

    def _grow(
        self, roots: Array, obs: Mapping[str, Array], memory: Floats, active: Bools, explore: bool
    ) -> SearchResult:
        forest, everyone = self.forest, np.arange(len(roots))
        states = np.empty((self.settings.simulations + 1, *roots.shape), roots.dtype)
        states[0] = roots
        root = self._appraise(everyone, 0, obs, memory, active, explore)
        forest.plant(root.appraisal, RowRandom(self.keys[:, 0, _EXPLORING]) if explore else None)
        for new in range(1, len(states)):
            trees, nodes, edges = forest.descend()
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
            found = self._appraise(trees, new, after.obs, memory, after.active).appraisal
            forest.attach(after.reward[own], after.terminated[own], after.truncated[own], found)
        conclusion = forest.conclude()
        action = self.edge_actions[everyone, 0, conclusion.choice]
        return SearchResult(action, root.samples, root.appraisal, conclusion)

    def _appraise(
        self,
        trees: Ints,
        node: int,
        obs: Mapping[str, Array],
        memory: Floats,
        active: Bools,
        explore: bool = False,
    ) -> Proposals:
        """Ask the network about a new node of each of `trees`, and about the others there."""
        asked = active.reshape(len(trees), self.slots).copy()
        asked[np.arange(len(trees)), self.own[trees]] = True
        if not asked.all():
            obs, memory = {k: x[asked.ravel()] for k, x in obs.items()}, memory[asked.ravel()]
        decision, (rows, slots) = self.policy.forward(obs, memory), np.nonzero(asked)
        self.usual_actions[trees[rows], node, slots] = decision.action
        self.memories[trees[rows], node, slots] = decision.state
        own, keys = slots == self.own[trees[rows]], self.keys[trees, node, _PROPOSING]
        assert decision.output is not None
        assert decision.value is not None
        output, value = decision.output[own], decision.value[own]
        if not np.isfinite(output.sum() + value.sum()):
            raise NotFiniteError("In search, an observation or the network gave NaN or infinity.")
        densities = explore or self.settings.temperature > 0
        found = self.proposer.propose(output, value, keys, lead=not explore, densities=densities)
        self.edge_actions[trees, node] = found.actions
        return found


def _model_of(env: Environment, policy: NetworkPolicy, worlds: int, repeat: int) -> Model:
    if isinstance(env, Simulator):
        return SimulatorModel(env, worlds, repeat, policy.view == env.settings.camera.view)
    if not isinstance(env, GymBatch):
        raise InputError(
            f"Search needs an environment that it can copy, and a {type(env).__name__} is not one. "
            "Bind a simulator, or hairpin.make_batch(ID)."
        )
    if repeat > 1 and MASK_KEY in env.observation_space.spaces:
        raise InputError("search.repeat must be 1 with action masks: a held action may be illegal.")
    check_copies(env.settings)
    return make_gym_model(env, repeat)


def _joined(parts: list[SearchResult]) -> SearchResult:
    actions, samples, roots, conclusions = zip(*parts, strict=True)
    root = Appraisal(*map(np.concatenate, zip(*roots, strict=True)))
    conclusion = Conclusion(*map(np.concatenate, zip(*conclusions, strict=True)))
    return SearchResult(np.concatenate(actions), np.concatenate(samples), root, conclusion)
