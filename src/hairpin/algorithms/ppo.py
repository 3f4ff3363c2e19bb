"""Proximal policy optimisation: collect a rollout, then take clipped gradient steps on it.

In a process group each rank collects its own part of every rollout and minibatch, and all of them
make the update that one process would make on the whole.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hairpin.algorithms.adam import Adam
from hairpin.algorithms.base import (
    ChangedDataError,
    DivergedError,
    Learner,
    RunContext,
    Tensors,
    add_prefix,
    average_rows,
    load_weights,
    make_policy,
    pool_means,
    save_weights,
    strip_prefix,
    update_value_scale,
)
from hairpin.algorithms.collector import Collector
from hairpin.algorithms.exploration import Exploration
from hairpin.algorithms.fused.network import fuse
from hairpin.algorithms.memory import check_memory, gradient_step_bytes, observation_bytes
from hairpin.algorithms.muon import Muon
from hairpin.algorithms.overlap import Overlap, open_training_environments
from hairpin.algorithms.ppo_loss import Coefficients, Targets, compute_gaussian_loss, compute_loss
from hairpin.algorithms.reference import Reference
from hairpin.algorithms.rollouts import Rollout, load_rollout, merge_rollouts, save_rollout
from hairpin.algorithms.tub_loss import TubLoss
from hairpin.arrays import Ints
from hairpin.config.algorithms import PPOSettings, schedule_factor
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.envs.contract import MASK_KEY, Environment
from hairpin.policy.devices import quick_products, torch_threads
from hairpin.policy.distributions import Gaussian, mask_logits
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.tensor_file import pack_tensors, unpack_tensors
from hairpin.sim.seeds import derive_seed

_BYTES_BESIDE_OBSERVATION = 64  # a sample's reward, value, action and the like


class PPO(Learner):
    def __init__(
        self,
        env: Environment | Sequence[Environment],
        network: ActorCritic,
        settings: PPOSettings,
        seed: int,
        threads: int,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        """With several environments, threads collect the next rollout during each update.

        A copy of the network then acts, always one update behind, so that timing changes nothing.
        """
        self.network, self.settings, self.threads, self.group = network, settings, threads, group
        optimiser = partial(Muon, group=group) if settings.optimiser == "muon" else Adam
        self.optimiser = optimiser(network.parameters(), eps=1e-5)
        self.seed, self.rng, self.epochs = seed, np.random.default_rng(seed), 0
        self.exploration = None
        if settings.exploration.weight:
            self.exploration = Exploration(settings.exploration, network.distribution)
        envs = env if isinstance(env, Sequence) else [env]
        self.overlap, self.actor = Overlap(1), network
        if len(envs) > 1:
            self.overlap, self.actor = Overlap(max(threads, 2)), copy.deepcopy(network)
            self.threads = max(threads // 2, 1)
        self.fused, self.gradient = fuse(network, self.threads), _flatten_gradients(network)
        if self.fused is not None:
            self.threads = 1  # of torch's, which spin while they wait
        self.collectors = [Collector(each, self.actor, self.exploration) for each in envs]
        self.next_rollout: tuple[Rollout, dict[str, float]] | None = None
        self.reference: Reference | None = None
        self.keeps_close = False
        self.tub_loss: TubLoss | None = None

    def keep_close(self) -> None:
        """Penalise departures from the policy as it is at the first update."""
        self.keeps_close = self.settings.kl_weight > 0 and self.network.lstm is None

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        def learn() -> None:
            with torch_threads(self.threads):
                metrics.update(self.update(rollout, progress))

        if self.keeps_close and self.reference is None:
            self.reference = Reference(self.network)
        with torch_threads(1), quick_products(self.settings.minibatch):
            rollout, metrics = self.next_rollout or self.collect(most_steps)
            self.next_rollout, steps = None, self.group.total(rollout.steps)
            if self.actor is self.network or (most_steps and most_steps <= steps):
                learn()
            else:
                self.next_rollout = self.collect(most_steps and most_steps - steps, learn)
        self.steps += steps
        self.iterations += 1
        return metrics

    def collect(
        self, most_steps: int | None = None, meanwhile: Callable[[], None] | None = None
    ) -> tuple[Rollout, dict[str, float]]:
        """Give a rollout, with the means of recent episodes and of each reward term a step."""
        settings, collectors = self.settings, self.collectors
        if self.actor is not self.network:
            self.actor.load_state_dict(self.network.state_dict())
        share = self.group.share(settings.worlds) / settings.worlds / len(collectors)
        wanted = round(most_steps * share) if most_steps else math.inf
        seeds = self.rng.integers(2**63, size=len(collectors)).tolist()
        jobs = [x.collect(settings, wanted, n) for x, n in zip(collectors, seeds, strict=True)]
        self.overlap.run(jobs, meanwhile)
        ranks = self.group.all_gather([each.sums() for each in collectors])
        rollout = merge_rollouts([each.take_rollout() for each in collectors])
        return rollout, pool_means(sums for rank in ranks for sums in rank)

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        settings, network = self.settings, self.network
        rate = settings.learning_rate * schedule_factor(settings.learning_rate_schedule, progress)
        clip = settings.clip_range * schedule_factor(settings.clip_range_schedule, progress)
        self.optimiser.rate = rate
        returns = rollout.values + rollout.advantages
        means, variances = self.group.moments(
            torch.stack([returns, rollout.advantages], 1), rollout.weights
        )
        update_value_scale(network, means[0], variances[0].sqrt(), self.iterations + 2)
        advantages = (rollout.advantages - means[1]) / (variances[1].sqrt() + 1e-8)

        targets = Targets(rollout.samples, rollout.log_probs, advantages, returns, rollout.weights)
        entropy = settings.entropy_weight * schedule_factor(
            settings.entropy_weight_schedule, progress
        )
        value_weight = settings.value_weight / float(network.value_scale) ** 2
        factors = Coefficients(clip, value_weight, entropy, settings.bound_weight)
        is_gaussian = isinstance(network.distribution, Gaussian) and network.device.type == "cpu"
        compute: Callable[..., Any] = compute_gaussian_loss if is_gaussian else compute_loss

        network.train()
        history: list[dict[str, float]] = []
        for rows, output, value in self._minibatches(rollout):
            if network.masks:
                output = mask_logits(output, rollout.obs[MASK_KEY][rows])
            loss, terms = compute(network.distribution, output, value, targets, rows, factors)
            penalty, more = self._compute_penalty(rollout, rows, output, progress)
            loss = loss + penalty if isinstance(penalty, Tensor) else loss
            history.append(self._backpropagate(loss, terms | more | {"loss": loss}, len(rows)))
            if history[-1]["approx_kl"] > 1.5 * (settings.target_kl or math.inf):
                break
            self.optimiser.step()
        # Only now, so that the update saw observations as they were when acted on. New statistics
        # would move a policy away from its reference without any gradient.
        if not self.reference:
            network.update_statistics(rollout.obs, self.group)

        metrics = average_rows(history)
        if variances[0] > 0:
            metrics["explained_variance"] = float(1 - variances[1] / variances[0])
        if "std" in (described := network.distribution.describe(output.detach())):
            metrics["std"] = float(described["std"].detach().mean())
        metrics |= {"learning_rate": rate, "clip_range": clip, "n_updates": float(self.epochs)}
        return add_prefix("train/", metrics)

    def _compute_penalty(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor | float, Tensors]:
        """Give what the loss has besides PPO's own, and its terms."""
        penalty: Tensor | float = 0.0
        terms: Tensors = {}
        if self.exploration:
            terms["exploration_loss"] = self.exploration.compute_loss(output, rollout.hints[rows])
            penalty = self.settings.exploration.weight * terms["exploration_loss"]
        if self.reference:
            kl = self.reference.compute_divergence(self.network, rollout, rows, output)
            penalty, terms["reference_kl"] = penalty + self.settings.kl_weight * kl, kl
        if self.tub_loss:
            terms["tub_loss"] = self.tub_loss.compute(self._compute_output, rollout.obs, self.rng)
            penalty = penalty + terms["tub_loss"]
        return penalty, terms

    def _compute_output(self, obs: Tensors) -> Tensor:
        if self.fused is None:
            return self.network.heads(self.network.features(obs))[0]
        return self.fused(obs, torch.arange(len(next(iter(obs.values())))))[0]

    def _backpropagate(self, loss: Tensor, terms: Tensors, size: int) -> dict[str, float]:
        """Average the gradient and `terms` over all ranks, clip the one, and give the other."""
        self.gradient.zero_()
        loss.backward()  # type: ignore[no-untyped-call]
        with torch.no_grad():
            values = torch.stack(list(terms.values()))
            if self.group.size > 1:
                means = self.group.mean(torch.cat([values, self.gradient]), size)
                values = means[: len(terms)]
                self.gradient.copy_(means[len(terms) :])
            numbers, norm = values.tolist(), float(torch.linalg.vector_norm(self.gradient))
            if not math.isfinite(sum(numbers) + norm):
                raise DivergedError("The loss or its gradient became NaN or infinite.")
            if norm > self.settings.max_grad_norm:
                self.gradient.mul_(self.settings.max_grad_norm / norm)
        return dict(zip(terms, numbers, strict=True))

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield rows of the rollout, with the network's present output and value for them."""
        network, samples = self.network, len(rollout.values)
        units = np.arange(samples)
        if network.lstm is not None:  # It needs whole sequences, so agents are shuffled.
            units = np.flatnonzero((rollout.rows >= 0).any(axis=0))
        sizes, limits = zip(*self.group.all_gather((samples, len(units))), strict=True)
        count = min(max(round(sum(sizes) / self.settings.minibatch), 1), *limits)
        for _ in range(self.settings.epochs):
            self.epochs += 1
            for chosen in np.array_split(self.rng.permutation(units), count):
                if network.lstm is None:
                    rows = torch.from_numpy(chosen).to(network.device)
                    yield rows, *self._predict(rollout, rows)
                else:
                    yield self._unroll(rollout, chosen)

    def _predict(self, rollout: Rollout, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.fused is None:
            return self.network.heads(self._encode(rollout, rows))
        return self.fused(rollout.obs, rows)

    def _encode(self, rollout: Rollout, rows: Tensor) -> Tensor:
        return self.network.features({k: v.index_select(0, rows) for k, v in rollout.obs.items()})

    def _unroll(self, rollout: Rollout, agents: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """Run some agents' steps through the LSTM in order, forgetting where episodes ended."""
        rows = torch.from_numpy(rollout.rows[:, agents]).long().to(self.network.device)
        active = rows >= 0
        keep = (active & torch.from_numpy(~rollout.ended[:, agents]).to(rows.device)).unsqueeze(2)
        features = self._encode(rollout, rows[active])
        sequence = features.new_zeros(*rows.shape, features.shape[1])
        sequence[active] = features
        state, outputs = rollout.initial_state[agents], []
        for step_features, step_keep in zip(sequence, keep, strict=True):
            hidden, state = self.network.remember(step_features, state)
            state = state * step_keep
            outputs.append(hidden)
        return rows[active], *self.network.heads(torch.stack(outputs)[active])

    def save_state(self) -> tuple[dict[str, Any], Tensors]:
        """Rank 0's state holds the part of every rank."""
        own: dict[str, Any] = {"rng": self.rng.bit_generator.state, "episodes": []}
        own_tensors = {"torch_rng": torch.get_rng_state()}
        for index, collector in enumerate(self.collectors):
            episodes, tensors = collector.save_state()
            own["episodes"].append(episodes)
            own_tensors |= add_prefix(f"{index}/", tensors)
        if self.next_rollout is not None:
            rollout, own["next_metrics"] = self.next_rollout
            own_tensors |= add_prefix("next/", save_rollout(rollout))
        packed = b"" if self.group.is_rank_zero else pack_tensors(own, own_tensors)
        ranks = [(own, own_tensors), *map(unpack_tensors, self.group.gather_bytes(packed)[1:])]
        tensors = save_weights(self.network, self.optimiser)
        if self.reference:
            tensors |= add_prefix("reference/", self.reference.network.state_dict())
        for rank, (_, part) in enumerate(ranks):
            tensors |= add_prefix(f"member/{rank}/", part)
        state: dict[str, Any] = {
            "steps": self.steps,
            "iterations": self.iterations,
            "epochs": self.epochs,
        }
        state |= {"tubs": self.tub_loss.dataset.source} if self.tub_loss else {}
        return state | {"members": [x for x, _ in ranks], "worlds": self._count_worlds()}, tensors

    def load_state(self, state: dict[str, Any], tensors: Tensors) -> None:
        """If the worlds are shared out otherwise than they were, they begin new episodes."""
        if self.tub_loss and state["tubs"] != self.tub_loss.dataset.source:
            raise ChangedDataError("The data has changed since the run began.")
        self.steps, self.iterations = state["steps"], state["iterations"]
        self.epochs, rank = state["epochs"], self.group.rank
        self.next_rollout = self.reference = None
        if weights := strip_prefix("reference/", tensors):
            self.network.load_state_dict(weights)
            self.reference = Reference(self.network)
        load_weights(self.network, self.optimiser, tensors)
        if state["worlds"] != self._count_worlds():
            self.rng = np.random.default_rng([self.seed, self.steps])
            for collector in self.collectors:
                collector.last = collector.env.reset(int(self.rng.integers(2**63)))
            return
        own, tensors = state["members"][rank], strip_prefix(f"member/{rank}/", tensors)
        self.rng.bit_generator.state = own["rng"]
        torch.set_rng_state(tensors["torch_rng"])
        if "next_metrics" in own:
            rollout = load_rollout(strip_prefix("next/", tensors), self.network.device)
            self.next_rollout = rollout, own["next_metrics"]
        for index, collector in enumerate(self.collectors):
            collector.load_state(own["episodes"][index], strip_prefix(f"{index}/", tensors))

    def _count_worlds(self) -> list[list[int]]:
        return self.group.all_gather([each.env.num_worlds for each in self.collectors])


def _flatten_gradients(network: ActorCritic) -> Tensor:
    """Make the weights' gradients parts of one vector, to clear, share and clip at once."""
    weights = [each for each in network.parameters() if each.requires_grad]
    vector = torch.zeros(sum(each.numel() for each in weights), device=network.device)
    start = 0
    for each in weights:
        each.grad = vector.as_strided(each.shape, each.stride(), start)
        start += each.numel()
    return vector


def build(context: RunContext, make_learner: Callable[..., PPO] = PPO) -> tuple[NetworkPolicy, PPO]:
    config, group, device = context.config, context.group, context.device.type
    ppo, is_fast = config.ppo, not config.env.capabilities.is_real_time
    scale = ppo.gpu_scale if device != "cpu" and is_fast else 1
    ppo = ppo.model_copy(update={"worlds": scale * ppo.worlds, "minibatch": scale * ppo.minibatch})
    config, worlds = config.model_copy(update={"ppo": ppo}), group.share(ppo.worlds)

    # What is plainly too large is refused before any world is made.
    validation = context.validation_env
    agents = worlds * context.agents_per_world if is_fast else validation.num_agents
    _check_memory(context, ppo, validation.observation_space, agents)

    envs = open_training_environments(context, config, worlds)
    policy = make_policy(context, envs[0])
    seed = derive_seed(config.seed, f"learner {group.rank}" if group.rank else "learner")
    learner = make_learner(envs, policy.network, ppo, seed, config.threads or 1, group)
    if config.warm_start or config.network.delta:
        learner.keep_close()
    if config.imitate.data:
        learner.tub_loss = TubLoss(config, policy)

    # Only the training worlds tell how many agents they have, and the network what it computes.
    agents = sum(int(each.last.active.sum()) for each in learner.collectors)
    step_bytes = gradient_step_bytes(policy.network) if device == "cpu" else 0
    _check_memory(context, ppo, policy.observation_space, agents, step_bytes)
    return policy, learner


def _check_memory(
    context: RunContext, ppo: PPOSettings, space: spaces.Dict, agents: float, step_bytes: int = 0
) -> None:
    """Raise InputError unless this machine can hold its ranks' worlds, rollouts and minibatches.

    Each rank has `agents`, and each sample of a gradient step takes `step_bytes`.
    """
    config, ranks = context.config, context.group.local_size
    keys = config.network.observes or space
    observed = spaces.Dict({key: box for key, box in space.items() if key in keys})
    agents *= ranks
    samples = min(agents * ppo.rollout_steps, max(config.steps or math.inf, agents))
    # A rollout is held twice while it is concatenated, beside the one that is being learnt from.
    # A world has a last observation as well.
    held = (2 + ppo.overlap) * samples
    size = (held + 4 * agents) * observation_bytes(observed)
    size += held * _BYTES_BESIDE_OBSERVATION
    size += step_bytes * max(min(ppo.minibatch * ranks / context.group.size, samples), agents)
    remedy = "Lower ppo.worlds, ppo.rollout_steps or ppo.minibatch, or observe less."
    check_memory(size, f"Learning from {samples:,.0f} observations", remedy, ranks)
