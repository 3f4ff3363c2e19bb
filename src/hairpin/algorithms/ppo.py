"""Proximal policy optimisation: collect a rollout, then take clipped gradient steps on it.

In a team each member collects its own part of every rollout and minibatch, and all of them make
the update that one process would make on the whole.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces
from torch import Tensor

from hairpin.algorithms.base import (
    DivergedError,
    Materials,
    load_weights,
    prefixed,
    save_weights,
    under,
)
from hairpin.algorithms.episodes import recent_means
from hairpin.algorithms.exploration import Exploration
from hairpin.algorithms.memory import check_memory, gradient_step_bytes, observation_bytes
from hairpin.algorithms.muon import Muon
from hairpin.algorithms.rollouts import Collector, Rollout, joined
from hairpin.arrays import Ints
from hairpin.config.algorithms import PPOSettings, remaining
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.envs.contract import MASK_KEY, Environment
from hairpin.errors import InputError
from hairpin.loading.environments import make_training_environment
from hairpin.policy.devices import quick_products, torch_threads
from hairpin.policy.distributions import mask_logits
from hairpin.policy.network import ActorCritic, weight_limit
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import OwnPlanner, Residual, make_network
from hairpin.runs.tensor_file import pack_tensors, unpack_tensors
from hairpin.sim.seeds import derive_seed

_VALUE_SCALE_RATE = 0.1


class PPO:
    is_done = False

    def __init__(
        self,
        env: Environment | Sequence[Environment],
        network: ActorCritic,
        settings: PPOSettings,
        seed: int,
        threads: int,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        """With several environments, a GPU decides for one while the processor steps another."""
        self.network, self.settings, self.threads, self.group = network, settings, threads, group
        optimiser = Muon if settings.optimiser == "muon" else torch.optim.Adam
        self.optimiser = optimiser(network.parameters(), eps=1e-5, fused=True)
        self.seed, self.rng = seed, np.random.default_rng(seed)
        explores = settings.exploration.weight > 0
        self.exploration = (
            Exploration(settings.exploration, network.distribution) if explores else None
        )
        envs = env if isinstance(env, Sequence) else [env]
        self.collectors = [Collector(each, network, self.exploration) for each in envs]
        self.steps = self.iterations = self.epochs = 0

    def iterate(self, progress: float, most_steps: int | None = None) -> dict[str, float]:
        """One rollout and update, `progress` of the way from 0 to 1 through the schedules."""
        agents = max(each.env.num_agents for each in self.collectors)
        with torch_threads(1), quick_products(agents):
            rollout, experience = self.collect(most_steps)
        with torch_threads(self.threads), quick_products(self.settings.minibatch):
            figures = self.update(rollout, progress)
        self.iterations += 1
        return experience | figures

    @torch.no_grad()
    def collect(self, most_steps: int | None = None) -> tuple[Rollout, dict[str, float]]:
        """Also gives the means of recent episodes, and of each reward term a step."""
        self.network.eval()
        distribution = self.network.distribution
        if self.network.device.type != "cpu":
            distribution = copy.deepcopy(distribution).cpu()
        share = self.group.share(self.settings.worlds) / self.settings.worlds
        wanted, taken = round(most_steps * share) if most_steps else math.inf, 0
        for collector in self.collectors:
            collector.begin()
            collector.ask()
        for steps_left in reversed(range(self.settings.rollout_steps)):
            taken += sum(len(each.agents) for each in self.collectors)
            is_last = not steps_left or taken >= wanted
            for collector in self.collectors:
                collector.act(distribution, self.rng)
                if not is_last:
                    collector.ask()
            if is_last:
                break
        rollout = joined([each.finish(self.settings) for each in self.collectors])
        return rollout, self._take_stock(taken)

    def _take_stock(self, taken: int) -> dict[str, float]:
        own = [(each.reward_sums, each.episodes.sums()) for each in self.collectors]
        counts, reports = zip(*self.group.all_gather((taken, own)), strict=True)
        rewards, episodes = zip(*(each for report in reports for each in report), strict=True)
        self.steps += sum(counts)
        totals: Counter[str] = Counter()
        for each in rewards:
            totals.update(each)
        return recent_means(episodes) | {f"reward/{k}": x / sum(counts) for k, x in totals.items()}

    def update(self, rollout: Rollout, progress: float) -> dict[str, float]:
        settings, network = self.settings, self.network
        rate = settings.learning_rate * remaining(settings.learning_rate_schedule, progress)
        clip = settings.clip_range * remaining(settings.clip_range_schedule, progress)
        self.optimiser.param_groups[0]["lr"] = rate
        returns = rollout.values + rollout.advantages
        means, variances = self.group.moments(torch.stack([returns, rollout.advantages], 1))
        self._follow_returns(means[0], variances[0].sqrt())
        standardised = (rollout.advantages - means[1]) / (variances[1].sqrt() + 1e-8)

        network.train()
        history: list[dict[str, float]] = []
        for rows, output, value in self._minibatches(rollout):
            if network.masks:
                output = mask_logits(output, rollout.obs[MASK_KEY][rows])
            log_prob = network.distribution.log_prob(output, rollout.samples[rows])
            log_ratio, advantage = log_prob - rollout.log_probs[rows], standardised[rows]
            ratio = log_ratio.exp()
            gain = torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
            value_loss = (value - returns[rows]).square().mean()
            penalty, terms = self._penalties(rollout, rows, output, progress)
            loss = settings.value_weight * value_loss / network.value_scale**2 - gain + penalty
            with torch.no_grad():
                terms |= {"policy_gradient_loss": -gain, "value_loss": value_loss, "loss": loss}
                terms["approx_kl"] = (ratio - 1 - log_ratio).mean()
                terms["clip_fraction"] = ((ratio - 1).abs() > clip).float().mean()
            history.append(self._differentiate(loss, terms, len(rows)))
            if history[-1]["approx_kl"] > 1.5 * (settings.target_kl or math.inf):
                break
            self.optimiser.step()
        # Only now, so that the update saw observations as they were when acted on.
        network.update_statistics(rollout.obs, self.group)

        figures = {name: float(np.mean([row[name] for row in history])) for name in history[0]}
        if variances[0] > 0:
            figures["explained_variance"] = float(1 - variances[1] / variances[0])
        if "std" in (described := network.distribution.describe(output.detach())):
            figures["std"] = float(described["std"].detach().mean())
        figures |= {"learning_rate": rate, "clip_range": clip, "n_updates": self.epochs}
        return {f"train/{name}": float(value) for name, value in figures.items()}

    def _penalties(
        self, rollout: Rollout, rows: Tensor, output: Tensor, progress: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What the loss has besides PPO's objective and the critic's error, and figures to log."""
        settings, distribution = self.settings, self.network.distribution
        bonus = settings.entropy_weight * remaining(settings.entropy_weight_schedule, progress)
        terms = {"entropy_loss": -distribution.entropy(output).mean()}
        penalty = bonus * terms["entropy_loss"]
        if settings.bound_weight:
            penalty = penalty + settings.bound_weight * distribution.overshoot(output).mean()
        if self.exploration:
            terms["exploration_loss"] = self.exploration.loss(output, rollout.hints[rows])
            penalty = penalty + settings.exploration.weight * terms["exploration_loss"]
        return penalty, terms

    def _differentiate(self, loss: Tensor, terms: dict[str, Tensor], size: int) -> dict[str, float]:
        """Leave the team's clipped gradient with the weights, and give its means of `terms`."""
        self.optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        weights = [x for x in self.optimiser.param_groups[0]["params"] if x.grad is not None]
        figures = torch.stack(list(terms.values())).detach()
        if self.group.size > 1:
            parts = [figures, *(weight.grad for weight in weights)]
            mean = self.group.mean(torch.cat([each.flatten() for each in parts]), size)
            for part, shared in zip(
                parts, torch.split(mean, [x.numel() for x in parts]), strict=True
            ):
                part.copy_(shared.view(part.shape))
        norm = torch.nn.utils.clip_grad_norm_(weights, self.settings.max_grad_norm)
        *values, length = torch.cat([figures, norm[None]]).tolist()
        if not math.isfinite(sum(values) + length):
            raise DivergedError("The loss or its gradient became NaN or infinite.")
        return dict(zip(terms, values, strict=True))

    def _follow_returns(self, mean: Tensor, spread: Tensor) -> None:
        """Keep the critic's targets near unit scale, whatever the scale of the rewards."""
        rate = max(_VALUE_SCALE_RATE, 1 / (self.iterations + 2))
        scale = self.network.value_scale.lerp(spread, rate).clamp_min(1e-3)
        self.network.rescale_value(self.network.value_mean.lerp(mean, rate), scale)

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Rows of the rollout, with the network's present output and value for them."""
        network, samples = self.network, len(rollout.values)
        # An LSTM needs whole sequences, so then it is agents that are dealt out.
        agents = np.flatnonzero((rollout.rows >= 0).any(axis=0))
        units = np.arange(samples) if network.lstm is None else agents
        sizes, limits = zip(*self.group.all_gather((samples, len(units))), strict=True)
        count = min(max(round(sum(sizes) / self.settings.minibatch), 1), *limits)
        for _ in range(self.settings.epochs):
            self.epochs += 1
            for chosen in np.array_split(self.rng.permutation(units), count):
                if network.lstm is None:
                    rows = torch.from_numpy(chosen).to(network.device)
                    yield rows, *network.heads(self._features(rollout, rows))
                else:
                    yield self._replay(rollout, chosen)

    def _features(self, rollout: Rollout, rows: Tensor) -> Tensor:
        return self.network.features({k: v.index_select(0, rows) for k, v in rollout.obs.items()})

    def _replay(self, rollout: Rollout, agents: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """Run some agents' steps through the LSTM in order, forgetting where episodes ended."""
        rows = torch.from_numpy(rollout.rows[:, agents]).to(self.network.device)
        active = rows >= 0
        keep = (active & torch.from_numpy(~rollout.ended[:, agents]).to(rows.device)).unsqueeze(2)
        features = self._features(rollout, rows[active])
        sequence = features.new_zeros(*rows.shape, features.shape[1])
        sequence[active] = features
        state, remembered = rollout.initial_state[agents], []
        for step_features, step_keep in zip(sequence, keep, strict=True):
            hidden, state = self.network.remember(step_features, state)
            state = state * step_keep
            remembered.append(hidden)
        return rows[active], *self.network.heads(torch.stack(remembered)[active])

    def save_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The leader's has every member's part."""
        own: dict[str, Any] = {"rng": self.rng.bit_generator.state, "episodes": []}
        own_tensors = {"torch_rng": torch.get_rng_state()}
        for index, collector in enumerate(self.collectors):
            episodes, tensors = collector.save_state()
            own["episodes"].append(episodes)
            own_tensors |= prefixed(f"{index}/", tensors)
        members, tensors = [], save_weights(self.network, self.optimiser)
        packed = self.group.gather_bytes(
            b"" if self.group.is_rank_zero else pack_tensors(own, own_tensors)
        )
        for rank, part in enumerate([(own, own_tensors), *map(unpack_tensors, packed[1:])]):
            members.append(part[0])
            tensors |= prefixed(f"member/{rank}/", part[1])
        counters = {"steps": self.steps, "iterations": self.iterations, "epochs": self.epochs}
        return {**counters, "members": members, "worlds": self._worlds()}, tensors

    def load_state(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """If the worlds are shared out otherwise than they were, they begin new episodes."""
        self.steps, self.iterations = state["steps"], state["iterations"]
        self.epochs = state["epochs"]
        load_weights(self.network, self.optimiser, tensors)
        if state["worlds"] != self._worlds():
            self.rng = np.random.default_rng([self.seed, self.steps])
            for collector in self.collectors:
                collector.step = collector.env.reset(int(self.rng.integers(2**63)))
            return
        own, tensors = (
            state["members"][self.group.rank],
            under(f"member/{self.group.rank}/", tensors),
        )
        self.rng.bit_generator.state = own["rng"]
        torch.set_rng_state(tensors["torch_rng"])
        for index, collector in enumerate(self.collectors):
            collector.load_state(own["episodes"][index], under(f"{index}/", tensors))

    def _worlds(self) -> list[list[int]]:
        return self.group.all_gather([each.env.num_worlds for each in self.collectors])


_MOST_WEIGHTS = 10**8
_BYTES_BESIDE_OBSERVATION = 64  # a sample's reward, value, action and the like
_LESS_MEMORY = "Lower ppo.worlds, ppo.rollout_steps or ppo.minibatch, or observe less."


def assemble(materials: Materials) -> tuple[NetworkPolicy, PPO]:
    envs = ppo_environments(materials)
    policy = new_policy(materials, envs[0])
    learner = PPO(envs, policy.network, *ppo_arguments(materials))
    check_update_fits(materials, learner)
    return policy, learner


def ppo_environments(materials: Materials) -> list[Environment]:
    """This member's worlds: for CUDA in two halves, which take turns with the network."""
    config, group = (
        materials.config.model_copy(update={"ppo": _settings(materials)}),
        materials.group,
    )
    worlds = group.share(config.ppo.worlds)
    _check_rollout_fits(materials, config.ppo, worlds * group.local_size)
    overlaps = materials.device.type == "cuda" and worlds > 1 and not config.is_remote
    envs = []
    for half, count in enumerate([worlds // 2, worlds - worlds // 2] if overlaps else [worlds]):
        purpose = f" {group.rank} {half}" if group.rank or half else ""
        env = make_training_environment(config, materials.split.training, count, group, purpose)
        envs.append(materials.stack.enter_context(closing(env)))
    return envs


def _check_rollout_fits(materials: Materials, ppo: PPOSettings, worlds: int) -> None:
    """Refuse, before any of this machine's `worlds` is made, what is plainly too large."""
    config, env = materials.config, materials.validation_env
    observed = config.network.observes or env.observation_space
    space = spaces.Dict({key: x for key, x in env.observation_space.items() if key in observed})
    agents = env.num_agents if config.is_remote else worlds * materials.agents
    samples = _rollout_samples(materials, ppo, agents)
    size = 2 * samples * (observation_bytes(space) + _BYTES_BESIDE_OBSERVATION)
    check_memory(size, f"A rollout of {samples:,.0f} observations", _LESS_MEMORY)


def check_update_fits(materials: Materials, learner: PPO) -> None:
    """Raise InputError unless the worlds, a rollout and a minibatch fit in memory together.

    Only the training worlds tell how many agents they have, and only the network what it computes.
    """
    ppo, network, group = learner.settings, learner.network, materials.group
    agents = group.local_size * sum(int(each.step.active.sum()) for each in learner.collectors)
    samples = _rollout_samples(materials, ppo, agents)
    # A rollout is held twice while it is joined, and a world has a last observation as well.
    size = 2 * (samples + 2 * agents) * observation_bytes(network.observation_space)
    size += 2 * samples * _BYTES_BESIDE_OBSERVATION
    if network.device.type == "cpu":
        batch = max(min(ppo.minibatch * group.local_size / group.size, samples), agents)
        size += batch * gradient_step_bytes(network)
    check_memory(size, f"Learning from {samples:,.0f} observations", _LESS_MEMORY, group.local_size)


def _rollout_samples(materials: Materials, ppo: PPOSettings, agents: float) -> float:
    return min(agents * ppo.rollout_steps, max(materials.config.steps or math.inf, agents))


def ppo_arguments(materials: Materials) -> tuple[PPOSettings, int, int, ProcessGroup]:
    """What PPO takes after its environments and network."""
    config, group = materials.config, materials.group
    seed = derive_seed(config.seed, f"learner {group.rank}" if group.rank else "learner")
    return _settings(materials), seed, config.threads or 1, group


def _settings(materials: Materials) -> PPOSettings:
    ppo = materials.config.ppo
    can_grow = materials.device.type != "cpu" and not materials.config.is_remote
    scale = ppo.gpu_scale if can_grow else 1
    return ppo.model_copy(update={"worlds": scale * ppo.worlds, "minibatch": scale * ppo.minibatch})


def new_policy(materials: Materials, env: Environment) -> NetworkPolicy:
    """On the run's device, with the weights of `--from` if it is given."""
    config, source = materials.config, materials.source
    refusal = f"The network would have over {_MOST_WEIGHTS:,} weights. Make its layers narrower."
    with torch_threads(1), weight_limit(config.network, _MOST_WEIGHTS, refusal):
        network = make_network(env.observation_space, env.action_space, config.network, config.sim)
    has_camera = not config.is_gym and config.sim.sensor == "camera"
    policy = NetworkPolicy(network, config.sim.camera.view if has_camera else None)
    if source is not None:
        source.bind(env)
        theirs, ours = ((sorted(p.observation_space), p.view) for p in (source, policy))
        if theirs not in (ours, (ours[0], None)):  # with no view, it takes frames as they come
            raise InputError(f"{source.name} observes {theirs}, but this run observes {ours}.")
        heir = network
        if isinstance(network, Residual) and not isinstance(source.network, Residual):
            heir = network.base
        heir.load_state_dict(source.network.state_dict())
    # A resumed run has a warm start's weights in its state, and may have trained them since.
    if config.residual.planner_weights and (source or not config.warm_start):
        _load_planner(network, Path(config.residual.planner_weights))
    network.to(materials.device)
    return policy


def _load_planner(network: ActorCritic, path: Path) -> None:
    planner = (network.base if isinstance(network, Residual) else network).encoder
    if not isinstance(planner, OwnPlanner):
        raise InputError("residual.planner_weights are for a network.waypoints.planner. Name one.")
    try:
        planner.module.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a safetensors file of {planner.name}: {cause}") from error
