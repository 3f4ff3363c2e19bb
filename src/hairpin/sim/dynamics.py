"""A bicycle model whose tyres have limited grip, so that corners need braking."""

import math

from hairpin.config.sim.car import CarSettings
from hairpin.sim.jit import Record, as_record, kernel
from hairpin.sim.state import wrap_angle

WHEELBASE_SHARE = 0.6
_INTO_REVERSE = -0.9  # lighter braking holds a car that has stopped
HOLDING_BRAKE = -0.85
_JERK, _BRAKING_JERK = 4.0, 15.0  # m/s³ at full action
_STEERING_RATE = 0.6  # radians a second, when driving by jerk


@kernel
def engine_limit(car: Record, speed: float) -> float:
    return float(min(car.acceleration, car.power / max(speed, 1e-3)))


@kernel
def drive(
    body: Record, car: Record, steering: float, throttle: float, gain: float, traction: float = 1.0
) -> None:
    """Advance one tick with the controls held at `steering` and `throttle`.

    The path's curvature is tan(wheel angle) / (wheelbase + understeer * speed²). When cornering
    and the pedal together ask for more than `grip`, both are scaled back and the car runs wide.
    `gain` multiplies what the engine gives, and `traction` the grip.
    """
    grip = car.grip * traction
    body.steering += (steering - body.steering) * car.steering_response
    body.pedal += (throttle - body.pedal) * car.pedal_response
    speed, wheelbase = body.speed, WHEELBASE_SHARE * body.length
    squared = max(speed * speed, 1e-6)
    curvature = math.tan(body.steering * car.max_steering) / (wheelbase + car.understeer * squared)
    curvature = min(max(curvature, -grip / squared), grip / squared)

    braking = body.pedal * speed < 0
    push = body.pedal * (car.braking if braking else gain * engine_limit(car, abs(speed)))
    if speed == 0 and _INTO_REVERSE < body.pedal < 0:
        push = 0.0
    demand = math.sqrt(push**2 + (curvature * squared) ** 2)
    if demand > grip:
        push *= grip / demand
        curvature *= grip / demand

    new_speed = max(speed + (push - car.drag * speed * abs(speed)) * car.dt, -car.reverse_speed)
    if new_speed * speed < 0:  # brakes stop the car; they do not throw it the other way
        new_speed = 0.0
    move_along_arc(body, new_speed, curvature, car.dt)


@kernel
def drive_by_jerk(body: Record, car: Record, lateral: float, forward: float, gain: float) -> None:
    """Advance one tick with the two accelerations changing at shares of their highest rates."""
    speed, wheelbase = body.speed, WHEELBASE_SHARE * body.length
    push = body.acceleration + forward * (_JERK if forward > 0 else _BRAKING_JERK) * car.dt
    push = min(max(push, -car.braking), gain * engine_limit(car, abs(speed)))
    angle = body.steering * car.max_steering
    curvature = math.tan(angle) / wheelbase + lateral * _JERK * car.dt / max(speed * speed, 1.0)
    sharpest, turn = car.grip / max(speed * speed, 1e-6), _STEERING_RATE * car.dt
    wanted = math.atan(min(max(curvature, -sharpest), sharpest) * wheelbase)
    angle = min(max(wanted, angle - turn, -car.max_steering), angle + turn, car.max_steering)
    new_speed = min(max(speed + push * car.dt, -car.reverse_speed), car.top_speed)
    if new_speed * speed < 0 or (speed == 0 and push < 0 and forward > _INTO_REVERSE):
        new_speed = 0.0
    move_along_arc(body, new_speed, math.tan(angle) / wheelbase, car.dt)
    body.steering, body.pedal = angle / car.max_steering, body.acceleration / car.braking


@kernel
def compute_controls(
    body: Record, car: Record, curvature: float, push: float
) -> tuple[float, float]:
    """Return steering and throttle for a curvature (1/m) and a `push` (m/s²), never reversing."""
    push += car.drag * body.speed**2
    throttle = push / (engine_limit(car, abs(body.speed)) if push > 0 else car.braking)
    throttle = min(max(throttle, 0.9 * _INTO_REVERSE), 1.0) if body.speed >= 0 else 0.5
    return compute_steering(body, car, curvature), throttle


@kernel
def compute_jerks(body: Record, car: Record, curvature: float, push: float) -> tuple[float, float]:
    """Do as `compute_controls` does, for the actions of `drive_by_jerk`."""
    present = math.tan(body.steering * car.max_steering) / (WHEELBASE_SHARE * body.length)
    lateral = (curvature - present) * max(body.speed**2, 1.0) / (_JERK * car.dt)
    change = (push - body.acceleration) / car.dt
    forward = change / (_JERK if change > 0 else _BRAKING_JERK)
    return min(max(lateral, -1.0), 1.0), min(max(forward, 0.9 * _INTO_REVERSE), 1.0)


@kernel
def compute_steering(body: Record, car: Record, curvature: float) -> float:
    """Return the steering action that would hold a `curvature` (1/m), given enough grip."""
    angle = math.atan(curvature * (WHEELBASE_SHARE * body.length + car.understeer * body.speed**2))
    return float(min(max(angle / car.max_steering, -1.0), 1.0))


@kernel
def move_along_arc(body: Record, new_speed: float, curvature: float, dt: float) -> None:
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


def car_record(car: CarSettings, dt: float, has_brake: bool = True) -> Record:
    """Give the parameters of `drive` for ticks of `dt` seconds."""

    def response(lag: float) -> float:
        return 1 - math.exp(-dt / lag) if lag else 1.0

    return as_record(
        car,
        dt=dt,
        drag=car.drag,
        has_brake=has_brake,
        steering_response=response(car.steering_lag),
        pedal_response=response(car.pedal_lag),
    )
