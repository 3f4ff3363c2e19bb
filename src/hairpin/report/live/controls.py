"""What the user controls: the wheel of one car, and the style of a conditioned policy."""

import math
from dataclasses import dataclass, field

import numpy as np

from hairpin.arrays import Array, Floats
from hairpin.config.sim.traffic import TrafficSettings
from hairpin.sim.dynamics import WHEELBASE_SHARE, compute_jerks
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.conditioning import Conditioning
from hairpin.sim.traffic.task import Traffic

_TURNING_SECONDS, _CENTRING_SECONDS = 0.35, 0.15  # for a key to steer fully, and to let go


@dataclass
class Wheel:
    """A wheel is in the hands of one open page. Positive steering is left."""

    holder: int
    asked: tuple[float, float] = (0.0, 0.0)
    is_analog: bool = False
    controls: Floats = field(default_factory=lambda: np.zeros(2, np.float32))
    _turned: float = 0.0

    def steer(self, sim: Simulator, agent: int) -> Array:
        """Move `controls` on by a step, and return them as an action of the simulator."""
        task, car = sim.task, sim.settings.car
        body, (steering, throttle) = task.bodies[0, agent], self.asked
        wheelbase, squared = WHEELBASE_SHARE * body["length"], max(body["speed"] ** 2, 1e-6)
        if not self.is_analog:
            is_turning = steering != 0 and steering * self._turned >= 0
            most = sim.step_seconds / (_TURNING_SECONDS if is_turning else _CENTRING_SECONDS)
            steering = self._turned + min(max(steering - self._turned, -most), most)
        self._turned = steering
        # All of a key's or a stick's travel is spent on steering that the tyres can follow.
        useful = math.atan(car.grip * (wheelbase / squared + car.understeer)) / car.max_steering
        self.controls = np.array([steering * min(useful, 1), throttle], np.float32)
        if not isinstance(task, Traffic):
            bounds = sim.settings.race.action_space
            self.controls = self.controls.clip(bounds.low, bounds.high)
            return self.controls
        controls = self.controls
        if task.settings.dynamics == "jerk":
            curvature = math.tan(controls[0] * car.max_steering) / wheelbase
            push = throttle * (car.acceleration if throttle > 0 else car.braking)
            controls = np.array(compute_jerks(body, task.car, curvature, push), np.float32)
        return np.asarray(task.as_actions(controls[None])[0])


class Style:
    """Places each reward coefficient that a policy observes between `safe` (0) and `bold` (1)."""

    def __init__(self, settings: TrafficSettings) -> None:
        now = Conditioning(settings)
        self._safe, self._bold = (
            Conditioning(settings.model_copy(update={"conditioning": name})).drawn[:, 0]
            for name in ("safe", "bold")
        )
        spans = self._bold - self._safe
        self._rows = {now.terms[row].name: row for row in now.observed.tolist() if spans[row]}
        self.meanings = {name: now.terms[row].meaning for name, row in self._rows.items()}
        self.shares = {
            name: float((now.drawn[row].mean() - self._safe[row]) / spans[row])
            for name, row in self._rows.items()
        }

    def move(self, term: str | None, share: float) -> None:
        """Move one term, or with None all of them."""
        self.shares |= {name: share for name in self.shares if term in (None, name)}

    def apply(self, sim: Simulator) -> None:
        """Give the style to every agent. They see it from their next observation on."""
        assert isinstance(sim.task, Traffic)
        for name, row in self._rows.items():
            value = self._safe[row] + self.shares[name] * (self._bold[row] - self._safe[row])
            sim.task.state.coefficients[..., row] = value
