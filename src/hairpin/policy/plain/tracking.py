"""From a planner's trajectory or controls to the simulator's actions."""

import cmath
import math

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.terms import ACCELERATION_GAIN, STEERING_GAIN, THROTTLE_GAIN
from hairpin.policy.plain.interface import Ego
from hairpin.sim.dynamics import compute_controls, compute_jerks
from hairpin.sim.race.task import Race
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.task import Traffic

_DELAYS_AHEAD = 3.3  # at 3 the aim leads by just the controls' delay; any nearer, the car weaves
_LEAST_AIM, _AIM_BY_JERK = 0.3, 0.9  # seconds
_REJOINING = 3.0  # m/s² sideways, with which a car gets back to a trajectory that it is far from
_HOLDING = -1.0  # m/s²


def aim_seconds(sim: SimSettings) -> float:
    """Return how far ahead on a trajectory a car aims, which its lags decide."""
    delay = max(sim.car.steering_lag, sim.car.pedal_lag) + sim.step_seconds / 2
    by_jerk = sim.task == "traffic" and sim.traffic.dynamics == "jerk"
    return max(_DELAYS_AHEAD * delay, _AIM_BY_JERK if by_jerk else _LEAST_AIM)


def track(ego: Ego, local: Floats, interval: float, seconds: float) -> tuple[float, float]:
    """Return the curvature (1/m) and acceleration (m/s²) that put a car on a trajectory in time.

    Its points `local` [n, 2] are ahead and to the left, and the car aims about `seconds` ahead.
    It is exact for one that is already on an arc, and gains or loses speed at an even rate.
    """
    path: Array = local[:, 0] + 1j * local[:, 1]
    legs = np.diff(path)
    # On an arc, the second leg has turned three times as far from the heading as the first.
    is_onward = len(legs) and legs[0].real > 0.01 * ego.length * interval
    first = path[0] * cmath.exp(-1j * cmath.phase(legs[0]) / 3) if is_onward else path[0]
    travel = first.real + np.append(0, (np.abs(legs) * np.sign(legs.real)).cumsum())

    def index_at(time: float) -> int:
        return min(max(math.ceil(time / interval - 0.5), 1), len(path)) - 1

    index, speed = index_at(seconds), max(ego.speed, 0.0)
    metres, time = float(travel[index]), (index + 1) * interval
    if metres >= speed * time / 2 and metres > 0.002 * ego.length:
        acceleration = 2 * (metres - speed * time) / time**2
    else:  # it has to stand still before that time
        acceleration = min(-(speed**2) / (2 * max(metres, 0.01)), _HOLDING)

    # A point that is all but under the car, or hard to reach, would only make it saw at the wheel.
    index = index_at(max(seconds, math.sqrt(2 * abs(first.imag) / _REJOINING)))
    far = np.flatnonzero(travel[index:] >= ego.wheelbase / 2)
    aim = complex(path[index + far[0] if len(far) else -1])
    # The rear axle, half a wheelbase behind the centre, is what moves along the car's heading.
    reach = abs(aim) ** 2 + ego.wheelbase * aim.real
    return 2 * aim.imag / max(reach, ego.wheelbase**2 / 2), acceleration


def to_action(
    sim: Simulator, world: int, slot: int, curvature: float, acceleration: float
) -> tuple[float, float]:
    """Return the continuous action that gives a curvature and an acceleration, or comes nearest."""
    task, car = sim.task, sim.settings.car
    assert isinstance(task, Race | Traffic)
    body, gains = task.bodies[world, slot], (1.0, 1.0, 1.0)
    if isinstance(task, Traffic):
        own = task.state.coefficients[world, slot]
        gains = own[STEERING_GAIN], own[THROTTLE_GAIN], own[ACCELERATION_GAIN]
    if isinstance(task, Traffic) and task.settings.dynamics == "jerk":
        steering, throttle = compute_jerks(body, task.car, curvature, acceleration)
    else:
        steering, throttle = compute_controls(body, task.car, curvature, acceleration)
        speed = float(body["speed"])
        if throttle > 0:
            throttle /= gains[2]
        elif speed > car.braking * (sim.step_seconds + car.pedal_lag):  # too fast to reverse soon
            throttle = (acceleration + car.drag * speed**2) / car.braking
    steering, throttle = steering / gains[0], throttle / gains[1]
    return min(max(steering, -1.0), 1.0), min(max(throttle, -1.0), 1.0)
