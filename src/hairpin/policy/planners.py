"""Networks that plan waypoints, and residual ones that correct a frozen base.

Both end in controls, so to everything else they are actor-critics like any other. The controller
that gives these is a torch module without weights, so that it is saved and exported with its
policy, and so that gradients pass through it to the waypoints.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hairpin.config.network import NetworkSettings, WaypointSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.distributed.group import SINGLE_PROCESS, ProcessGroup
from hairpin.errors import InputError
from hairpin.policy.distributions import Distribution, Squashed
from hairpin.policy.network import ActorCritic, make_own_module
from hairpin.sim.dynamics import WHEELBASE_SHARE

Obs = Mapping[str, Tensor]
# How traffic's observations give an agent's speed, first, and its length.
_TRAFFIC_SPEED_UNIT, _TRAFFIC_LENGTH_AT, _TRAFFIC_LENGTH_UNIT = 10.0, 3, 5.0


class Plan(NamedTuple):
    waypoints: Tensor  # [n, count, 2] metres ahead and to the left
    features: Tensor  # the encoder's
    hidden: Tensor  # the trunk's


class Correction(NamedTuple):
    base: Tensor  # waypoints, or else controls
    final: Tensor
    shares: Tensor  # of the bounds, from -1 to 1
    hidden: Tensor


def make_network(
    observation_space: spaces.Dict,
    action_space: spaces.Space[Any],
    settings: NetworkSettings,
    sim: SimSettings | None = None,
) -> ActorCritic:
    """A controller is made for the car of `sim`, or else awaits the one among saved weights."""
    if settings.delta is not None:
        plain = settings.model_copy(update={"delta": None})
        return Residual(make_network(observation_space, action_space, plain, sim), settings)
    if settings.waypoints.count:
        return WaypointNetwork(observation_space, action_space, settings, sim or SimSettings())
    return ActorCritic(observation_space, action_space, settings)


def best_controls(distribution: Distribution, output: Tensor) -> Tensor:
    """Return a deterministic policy's actions, where -1 and 1 stand for their bounds."""
    best = distribution.best(output)
    return best.tanh() if isinstance(distribution, Squashed) else best


class _Composed(ActorCritic, ABC):
    """Its controls are settled before the heads, and so travel to them among the features."""

    @abstractmethod
    def decide(self, obs: Obs) -> tuple[Tensor, Tensor]:
        """Return the Gaussian's mean, and what the critic takes in."""

    def features(self, obs: Obs) -> Tensor:
        return torch.cat(self.decide(obs), 1)

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        size = self.distribution.size
        return features[:, :size], self.value(features[:, size:])


class WaypointNetwork(_Composed):
    spread: Tensor
    """[count, 2] metres by which waypoints typically depart from driving straight on."""

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        settings: NetworkSettings,
        sim: SimSettings,
    ) -> None:
        if settings.lstm or settings.separate_encoders or settings.distribution != "gaussian":
            raise InputError("Waypoints need a Gaussian network with one encoder and no LSTM.")
        waypoints = settings.waypoints
        own = OwnPlanner(observation_space, waypoints) if waypoints.planner else None
        super().__init__(observation_space, action_space, settings, own, 2 * waypoints.count)
        if own:
            self.actor = nn.Sequential()
        self.controller = Controller(self.observation_space, self.action_space, waypoints, sim)
        growth = self.controller.times[:, None] ** 1.5
        self.register_buffer("spread", growth * torch.tensor([1.0, 0.5]))

    def plan(self, obs: Obs) -> Plan:
        if isinstance(self.encoder, OwnPlanner):
            features, waypoints = self.encoder.plan(obs)
            return Plan(waypoints, features, self.trunk(features))
        features = self.encoder(obs)
        hidden = self.trunk(features)
        departures = self.actor(hidden).unflatten(1, (-1, 2)) * self.spread
        return Plan(self.straight_on(obs) + departures, features, hidden)

    def waypoints(self, obs: Obs) -> dict[str, Tensor]:
        return {"final": self.plan(obs).waypoints}

    def straight_on(self, obs: Obs) -> Tensor:
        """Return the waypoints of constant velocity."""
        ahead = self.controller.speed(obs)[:, None] * self.controller.times
        return torch.stack([ahead, torch.zeros_like(ahead)], 2)

    def decide(self, obs: Obs) -> tuple[Tensor, Tensor]:
        plan = self.plan(obs)
        return self.controller(plan.waypoints, obs), plan.hidden


class Residual(_Composed):
    """Adds a bounded correction, which starts at exactly 0, to what its base proposes.

    The controller takes two numbers from the waypoints, so rewards can teach no more than two: how
    far to move them ahead and aside. The shift eases in from the car, which leaves the path smooth.
    """

    encoder: "_Frozen"
    bounds: Tensor

    def __init__(self, base: ActorCritic, settings: NetworkSettings) -> None:
        delta, plans = settings.delta, isinstance(base, WaypointNetwork)
        assert delta is not None
        if base.lstm is not None or not isinstance(base.action_space, spaces.Box):
            raise InputError("A residual needs a base with continuous actions, and no LSTM.")
        own = NetworkSettings(
            trunk=delta.trunk, heads=(), activation="relu", initial_std=delta.initial_std
        )
        super().__init__(base.observation_space, base.action_space, own, _Frozen(base))
        self.settings = settings
        nn.init.zeros_(self.actor[-1].get_parameter("weight"))
        bounds = torch.tensor(delta.controls)
        if plans:
            times = base.get_buffer("controller.times") / settings.waypoints.aim_seconds
            ease = 1 - torch.exp(-times.square())
            bounds = ease[:, None] * torch.tensor([delta.ahead, delta.aside])
        self.register_buffer("bounds", bounds)

    @property
    def base(self) -> ActorCritic:
        return self.encoder.network

    def correct(self, obs: Obs) -> Correction:
        features, proposed = self.encoder.propose(obs)
        hidden = self.trunk(features)
        shares = torch.tanh(self.actor(hidden))
        delta = (shares[:, None] if proposed.ndim == 3 else shares) * self.bounds
        return Correction(proposed, proposed + delta, shares, hidden)

    def decide(self, obs: Obs) -> tuple[Tensor, Tensor]:
        _, final, _, hidden = self.correct(obs)
        base = self.base
        return base.controller(final, obs) if isinstance(base, WaypointNetwork) else final, hidden

    def waypoints(self, obs: Obs) -> dict[str, Tensor]:
        base, final, *_ = self.correct(obs)
        return {"base": base, "final": final} if self.settings.waypoints.count else {}

    def update_statistics(self, obs: Obs, group: ProcessGroup = SINGLE_PROCESS) -> None:
        """The base's statistics are as frozen as its weights."""


class _Frozen(nn.Module):
    """Holds a base as the encoder of its residual."""

    limits: Tensor

    def __init__(self, network: ActorCritic) -> None:
        super().__init__()
        self.network = network.requires_grad_(False).eval()
        space = network.action_space
        assert isinstance(space, spaces.Box)
        bounded = torch.from_numpy((space.bounded_below & space.bounded_above).ravel())
        self.register_buffer("limits", torch.where(bounded, 1.0, torch.inf), persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, or dropout and batch norm would change what it proposes."""
        return super().train(False)

    def forward(self, obs: Obs) -> Tensor:
        return self.propose(obs)[0]

    def propose(self, obs: Obs) -> tuple[Tensor, Tensor]:
        """Return the encoder's features beside the proposal at unit size, and the proposal."""
        base = self.network
        if isinstance(base, WaypointNetwork):
            proposed, features, _ = base.plan(obs)
            scaled = ((proposed - base.straight_on(obs)) / base.spread).flatten(1).clamp(-10, 10)
        else:
            features = base.encoder(obs)
            best = best_controls(base.distribution, base.heads(base.trunk(features))[0])
            # From far beyond a bound, no correction would reach the car.
            proposed = scaled = best.clamp(-self.limits, self.limits)
        return torch.cat([features, scaled], 1), proposed


class OwnPlanner(nn.Module):
    """Holds a user's planner as an encoder that also gives waypoints."""

    def __init__(self, space: spaces.Dict, settings: WaypointSettings) -> None:
        super().__init__()
        self.name, self.count = str(settings.planner), settings.count
        self.module = make_own_module("planner", self.name, space, settings.planner_kwargs)

    def forward(self, obs: Obs) -> Tensor:
        return self.plan(obs)[0]

    def plan(self, obs: Obs) -> tuple[Tensor, Tensor]:
        match self.module(obs):
            case (Tensor(ndim=2) as features, Tensor() as waypoints):
                if waypoints.shape[1:] == (self.count, 2):
                    return features, waypoints
        raise InputError(
            f"{self.name} must return features [batch, any number] and waypoints "
            f"[batch, {self.count}, 2], as network.waypoints.count is {self.count}."
        )


def own_state_key(space: spaces.Dict) -> str | None:
    """Name the observation that begins with the car's own state, if there is one."""
    return next((key for key in ("state", "vector") if key in space.spaces), None)


class Controller(nn.Module):
    """Waypoints are [n, count, 2] metres ahead of the car's centre and to its left.

    The arc and the acceleration are those that fit them best, with most weight on the ones that
    are about `aim_seconds` away. With a single waypoint, the steering is pure pursuit.
    """

    times: Tensor
    weights: Tensor
    gauges: Tensor
    car: Tensor
    middle: Tensor
    reach: Tensor

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        settings: WaypointSettings,
        sim: SimSettings,
    ) -> None:
        super().__init__()
        key = own_state_key(observation_space)
        by_jerk = sim.task == "traffic" and sim.traffic.dynamics == "jerk"
        if key is None or by_jerk or not isinstance(action_space, spaces.Box):
            raise InputError(
                "Waypoints need a car that observes its own speed, and that takes continuous "
                "steering and throttle. Set network.waypoints.count to 0, for controls."
            )
        self.key, car = key, sim.car
        times = np.array(settings.times)
        weights = np.exp(-((times / settings.aim_seconds) ** 2))
        gauges = (_TRAFFIC_SPEED_UNIT, _TRAFFIC_LENGTH_UNIT, 0.0)
        constants = {
            "times": times,
            "weights": weights / weights.sum(),
            "gauges": gauges if sim.task == "traffic" else (car.top_speed, 0.0, car.length),
            "car": (
                *(car.understeer, car.max_steering),
                *(car.acceleration, car.power, car.braking, car.drag),
            ),
            "middle": (action_space.high + action_space.low) / 2,
            "reach": (action_space.high - action_space.low) / 2,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def speed(self, obs: Obs) -> Tensor:
        """Read [n] the speed in m/s."""
        return obs[self.key][:, 0] * self.gauges[0]

    def forward(self, waypoints: Tensor, obs: Obs) -> Tensor:
        """Return [n, 2] controls, where -1 and 1 stand for the bounds, which they may exceed."""
        understeer, lock, acceleration, power, braking, drag = self.car.unbind()
        length = obs[self.key][:, _TRAFFIC_LENGTH_AT] * self.gauges[1] + self.gauges[2]
        wheelbase, speed = WHEELBASE_SHARE * length, self.speed(obs)
        ahead, left = waypoints.unbind(2)
        # Keeps the wheel calm when the waypoints are all but under the car.
        near = wheelbase.square() / 2 + 1e-4

        # The rear axle, half a wheelbase behind the centre, is what moves along the arc.
        reaches = ahead.square() + left.square() + wheelbase[:, None] * ahead.abs()
        curvature = 2 * self._mean(left) / (self._mean(reaches) + near)
        steering = torch.atan(curvature * (wheelbase + understeer * speed.square())) / lock

        travel = ahead * torch.sqrt(1 + left.square() / (ahead.square() + near[:, None]))
        gain = self._mean(travel - speed[:, None] * self.times)
        push = 2 * gain / (self.weights * self.times.square()).sum() + drag * speed * speed.abs()
        engine = torch.minimum(acceleration, power / speed.abs().clamp_min(1e-3))
        throttle = push / torch.where(push * speed < 0, braking, engine)
        return (torch.stack([steering, throttle], 1) - self.middle) / self.reach

    def _mean(self, values: Tensor) -> Tensor:
        return (values * self.weights).sum(1)
