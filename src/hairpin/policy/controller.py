"""The fixed controller that turns waypoints into steering and throttle.

It is a torch module without weights, so that it is saved and exported with its policy, and so that
gradients pass through it to the waypoints.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hairpin.config.network import WaypointSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.errors import InputError
from hairpin.sim.dynamics import WHEELBASE_SHARE

# How traffic's observations give an agent's speed, first, and its length.
_TRAFFIC_SPEED_UNIT, _TRAFFIC_LENGTH_AT, _TRAFFIC_LENGTH_UNIT = 10.0, 3, 5.0


def own_state_key(space: spaces.Dict) -> str | None:
    """The observation that begins with the car's own state, if there is one."""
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

    def speed(self, obs: Mapping[str, Tensor]) -> Tensor:
        """[n] in m/s."""
        return obs[self.key][:, 0] * self.gauges[0]

    def forward(self, waypoints: Tensor, obs: Mapping[str, Tensor]) -> Tensor:
        """[n, 2], where -1 and 1 stand for the action's bounds. It may lie beyond them."""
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
