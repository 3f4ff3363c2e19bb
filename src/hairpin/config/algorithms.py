"""Settings of the learning algorithms and of search."""

import math
from typing import Literal

from pydantic import Field, PositiveFloat

from hairpin.config.base import Settings

Schedule = Literal["constant", "linear", "cosine"]


def schedule_factor(schedule: Schedule, progress: float) -> float:
    """Give the share of a scheduled value that is left at `progress` from 0 to 1 through a run."""
    progress = min(progress, 1.0)
    shares = {
        "constant": 1,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return float(shares[schedule])


class Prior(Settings):
    """Gives a Beta distribution for each control. A control that is left out has no prior."""

    steering: tuple[PositiveFloat, PositiveFloat] | None = None
    """The alpha and beta of the prior on steering."""
    throttle: tuple[PositiveFloat, PositiveFloat] | None = None
    """The alpha and beta of the prior on throttle."""


_SLOW_DOWN, _SPEED_UP = Prior(throttle=(1, 1.5)), Prior(throttle=(2.5, 1))
_TURN = Prior(steering=(1, 1), throttle=(2.5, 1))


class Priors(Settings):
    """Each event has a prior. When several happen at once, the first listed applies."""

    collision: Prior = _SLOW_DOWN
    red_light: Prior = _SLOW_DOWN
    stop_sign: Prior = _SLOW_DOWN
    offroad: Prior = _TURN
    turned_back: Prior = _TURN
    stalled: Prior = _SPEED_UP


class ExplorationSettings(Settings):
    weight: float = Field(0.0, ge=0, le=100)
    """The exploration loss's weight. It needs `network.distribution = "beta"`. Roach has 0.05."""
    steps: int = Field(100, ge=1, le=10**6)
    """An event's prior applies for this many steps before it, counting its own."""
    priors: Priors = Priors()


class PPOSettings(Settings):
    worlds: int = Field(16, ge=1, le=65536)
    """How many environments are stepped together."""
    rollout_steps: int = Field(128, ge=1, le=10**6)
    """How many steps each world takes between updates."""
    minibatch: int = Field(128, ge=1)
    """The samples in a gradient step. With an LSTM, agents' whole rollouts come nearest to it."""
    epochs: int = Field(8, ge=1, le=1000)
    """How many passes an update makes over its rollout."""
    sample_share: float = Field(1.0, gt=0, le=1)
    """An update learns from this share of its rollout. Samples are drawn by the size of their
    advantage, and weighted so that the gradient has no bias. An LSTM learns from all."""
    overlap: bool = False
    """With several threads or a GPU, Hairpin's simulator collects the next rollout during an
    update. The policy that acts is then always one update behind."""
    optimiser: Literal["adam", "muon"] = "adam"
    """`muon` orthogonalises the steps of matrices that are at least 16 by 16, and leaves the other
    weights to Adam. Steps cost more, so it suits large minibatches."""
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """The optimiser's step size at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """How the learning rate falls to 0 over the run's steps or minutes."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount on future rewards, for each step."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """The lambda of generalised advantage estimation. Lower values trust the critic more."""
    clip_range: float = Field(0.2, gt=0, le=10)
    """An update gains nothing by changing an action's probability by more than this share."""
    clip_range_schedule: Schedule = "constant"
    """How the clip range falls to 0 over the run."""
    entropy_weight: float = Field(0.0, ge=-1, le=10)
    """The bonus for the policy's entropy. Negative values push it to act deterministically."""
    entropy_weight_schedule: Schedule = "constant"
    """How the entropy weight falls to 0 over the run."""
    bound_weight: float = Field(0.0, ge=0, le=100)
    """The weight of a Gaussian mean's squared distance beyond the action's bounds. Out there every
    sample is clipped alike, so nothing else brings it back."""
    kl_weight: float = Field(0.0, ge=0, le=1000)
    """The weight of the KL divergence from the policy that PPO goes on from: the clone, the one
    that `--from` names, or a residual's base. Without one, or with an LSTM, it has no effect."""
    value_weight: float = Field(0.5, ge=0, le=100)
    """The weight of the critic's squared error, measured in standard deviations of the returns."""
    max_grad_norm: float = Field(0.5, gt=0)
    """Longer gradients are scaled down to this."""
    target_kl: float | None = Field(None, gt=0)
    """An update stops early once a minibatch's KL divergence exceeds 1.5 times this."""
    gpu_scale: int = Field(4, ge=1, le=1024)
    """On a GPU, `worlds` and `minibatch` are this many times as large."""
    exploration: ExplorationSettings = ExplorationSettings()


class ImitationSettings(Settings):
    teacher: str = "builtin:log"
    """The policy or plain planner to learn from. `builtin:log` is the humans of logged scenes."""
    data: tuple[str, ...] = ()
    """Donkey tubs to learn from instead, as folders or archives (`--data`). PPO learns from them
    beside the simulator."""
    samples: int = Field(20_000, ge=16, le=10**8)
    """How many of the teacher's steps are collected at first, and again in each round."""
    rounds: int = Field(3, ge=0, le=1000)
    """DAgger's rounds, in which the student drives and the teacher says what to do."""
    noise: float = Field(0.2, ge=0, le=2)
    """The most by which the driver's controls wander, so that recovering is shown too. A standard
    deviation, where 1 is half the action's range."""
    test_share: float = Field(0.2, ge=0, le=0.5)
    """The share of a tub's records, the last ones, that are only tested on."""
    minibatch: int = Field(256, ge=1)
    """The samples in a gradient step."""
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """AdamW's step size."""
    weight_decay: float = Field(0.01, ge=0, le=100)
    """AdamW's decoupled weight decay."""
    patience: int = Field(10, ge=1, le=10**6)
    """A round ends after this many validations in a row without a lower validation loss."""


class ResidualSettings(Settings):
    delta_weight: float = Field(0.0, ge=0, le=1000)
    """The weight in the loss of the correction's mean square, where 1 is its bound. Unlike
    `ppo.kl_weight`, it also holds back a correction that barely changes the controls."""
    planner_weights: str | None = None
    """A safetensors file with the state dict of `network.waypoints.planner`."""


class AlphaZeroSettings(Settings):
    worlds: int = Field(64, ge=1, le=65536)
    """How many environments are searched and stepped together."""
    rollout_steps: int = Field(16, ge=1, le=10**6)
    """How many decisions each world makes between updates."""
    replay: int = Field(4096, ge=1, le=10**8)
    """Minibatches are drawn from this many of the latest samples, or as many as fit in 64 MB."""
    minibatch: int = Field(256, ge=1, le=10**6)
    """The samples in a gradient step."""
    reuse: float = Field(4.0, gt=0, le=1000)
    """How many times a sample is learnt from, on average."""
    learning_rate: float = Field(2e-3, gt=0, le=1)
    """Adam's step size at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """How the learning rate falls to 0 over the run's steps or minutes."""
    return_lambda: float = Field(0.8, ge=0, le=1)
    """How far value targets follow the real rewards before they trust the search's values."""
    value_weight: float = Field(1.0, ge=0, le=100)
    """The weight of the value's squared error, measured in standard deviations of its targets."""
    target_entropy: float | None = Field(-1.0, ge=-100, le=100)
    """A bonus is tuned to keep the policy's entropy above this, for each dimension of a continuous
    action on a scale from -1 to 1."""
    max_grad_norm: float = Field(1.0, gt=0)
    """Longer gradients are scaled down to this."""


class SearchSettings(Settings):
    simulations: int = Field(0, ge=0, le=4096)
    """How many simulations each decision gets (`--search`). With 0 the network acts alone."""
    method: Literal["gumbel", "puct"] = "gumbel"
    """How simulations are shared out among actions. With continuous actions, `puct` is A0C."""
    candidates: int = Field(8, ge=1, le=256)
    """How many actions Gumbel search compares at the root."""
    value_scale: float = Field(0.1, gt=0, le=10**6)
    """How far values outweigh the policy in Gumbel search: the best action gains about 50 times
    this over the worst, in logits."""
    exploration: float = Field(1.25, ge=0, le=10**6)
    """PUCT's weight on untried actions, against values that are scaled to run from 0 to 1."""
    widening: float = Field(1.0, gt=0, le=256)
    """Where actions are drawn, a node may try `widening * visits ** widening_power` of them."""
    widening_power: float = Field(0.5, ge=0, le=1)
    """Lower values make trees narrower and deeper."""
    backup: Literal["mean", "max"] = "mean"
    """Whether a node is worth the mean of the simulations through it, or its best action."""
    temperature: float = Field(0.0, ge=0, le=10**6)
    """The reward for each nat of entropy at each decision, which makes the backup soft."""
    repeat: int = Field(1, ge=1, le=100)
    """For how many steps each action is held, in the tree and for real."""
    gamma: float | None = Field(None, ge=0, le=1)
    """The discount for each step of training. By default it is the value head's own."""
