"""A bicycle model whose tyres have limited grip, so that corners need braking."""

import math

from pydantic import Field

from hairpin.settings import Settings
from hairpin.sim.jit import Record, as_record, kernel
from hairpin.sim.state import wrap_angle

WHEELBASE_SHARE = 0.6


class CarSettings(Settings):
    length: float = Field(4.4, gt=0, le=30)
    """Metres. The wheelbase is 60 % of it."""
    width: float = Field(1.9, gt=0, le=5)
    """Metres."""
    height: float = Field(1.3, gt=0, le=5)
    """Metres."""
    grip: float = Field(9.81, gt=0, le=100)
    """Largest acceleration that the tyres can give in any direction, m/s²."""
    top_speed: float = Field(25.0, gt=0, le=150)
    """Speed at which drag cancels full throttle, m/s."""
    reverse_speed: float = Field(0.0, ge=0, le=20)
    """Braking at a standstill reverses, up to this speed in m/s."""
    acceleration: float = Field(6.0, gt=0, le=100)
    """At full throttle and low speed, m/s²."""
    power: float = Field(60.0, gt=0, le=5000)
    """Watts per kilogram, which limits acceleration at speed."""
    braking: float = Field(9.0, gt=0, le=100)
    """At full brake, m/s²."""
    max_steering: float = Field(0.55, gt=0, le=1.2)
    """Angle of the front wheels at full lock, radians."""
    understeer: float = Field(0.008, ge=0, le=1)
    """Extra steering needed per m/s² of cornering, radians. It calms the wheel at speed."""
    steering_lag: float = Field(0.1, ge=0, le=5)
    """Time constant of the steering, seconds."""
    pedal_lag: float = Field(0.1, ge=0, le=5)
    """Time constant of throttle and brake, seconds."""

    @property
    def drag(self) -> float:
        """Deceleration per squared speed, 1/m."""
        return min(self.acceleration, self.power / self.top_speed) / self.top_speed**2

    def record(self, dt: float) -> Record:
        """The parameters of `drive` for ticks of `dt` seconds."""

        def response(lag: float) -> float:
            return 1 - math.exp(-dt / lag) if lag else 1.0

        return as_record(
            self,
            dt=dt,
            drag=self.drag,
            steering_response=response(self.steering_lag),
            pedal_response=response(self.pedal_lag),
        )


@kernel
def engine_limit(car: Record, speed: float) -> float:
    return float(min(car.acceleration, car.power / max(speed, 1e-3)))


@kernel
def drive(body: Record, car: Record, steering: float, throttle: float) -> None:
    """Advance one tick with the controls held at `steering` and `throttle`.

    The path's curvature is tan(wheel angle) / (wheelbase + understeer * speed²). When cornering
    and the pedal together ask for more than `grip`, both are scaled back and the car runs wide.
    """
    body.steering += (steering - body.steering) * car.steering_response
    body.pedal += (throttle - body.pedal) * car.pedal_response
    speed, wheelbase = body.speed, WHEELBASE_SHARE * body.length
    squared = max(speed * speed, 1e-6)
    curvature = math.tan(body.steering * car.max_steering) / (wheelbase + car.understeer * squared)
    curvature = min(max(curvature, -car.grip / squared), car.grip / squared)

    braking = body.pedal * speed < 0
    push = body.pedal * (car.braking if braking else engine_limit(car, abs(speed)))
    demand = math.sqrt(push**2 + (curvature * squared) ** 2)
    if demand > car.grip:
        push *= car.grip / demand
        curvature *= car.grip / demand

    new_speed = max(speed + (push - car.drag * speed * abs(speed)) * car.dt, -car.reverse_speed)
    if new_speed * speed < 0:  # brakes stop the car; they do not throw it the other way
        new_speed = 0.0
    roll(body, new_speed, curvature, car.dt)


@kernel
def steering_for(body: Record, car: Record, curvature: float) -> float:
    """The steering action that would hold a `curvature`, given enough grip."""
    angle = math.atan(curvature * (WHEELBASE_SHARE * body.length + car.understeer * body.speed**2))
    return float(min(max(angle / car.max_steering, -1.0), 1.0))


@kernel
def roll(body: Record, new_speed: float, curvature: float, dt: float) -> None:
    """Move along an arc. The centre, half a wheelbase ahead of the rear axle, also drifts in."""
    speed = (body.speed + new_speed) / 2
    drift = min(max(WHEELBASE_SHARE * body.length / 2 * curvature, -0.8), 0.8)
    curvature /= math.sqrt(1 + drift * drift)
    turn = curvature * speed * dt
    course = body.heading + turn / 2 + math.atan(drift)
    body.last_x, body.last_y, body.last_heading = body.x, body.y, body.heading
    body.x += speed * dt * math.cos(course)
    body.y += speed * dt * math.sin(course)
    body.heading = wrap_angle(body.heading + turn)
    body.cos, body.sin = math.cos(body.heading), math.sin(body.heading)
    body.acceleration = (new_speed - body.speed) / dt
    body.lateral_acceleration = curvature * speed * speed
    body.speed = new_speed
