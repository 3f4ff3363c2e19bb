"""From an action to the wheels: its bounds, its history, its delay, and this car's own quirks."""

from hairpin.arrays import Floats
from hairpin.config.sim.race import LONGEST_DELAY, LONGEST_HISTORY
from hairpin.sim.dynamics import drive
from hairpin.sim.jit import Record, kernel, record_type
from hairpin.sim.state import remember_action, uniform

_QUEUE = LONGEST_DELAY + 2

CONTROLS = record_type(
    history=("f4", (2 * LONGEST_HISTORY,)),  # actions, newest first
    queue=("f4", (_QUEUE, 2)),  # the action in force on each recent tick, as a ring
    delay="f4",  # ticks
    traction="f4",  # these three are factors on the nominal car's
    engine="f4",
    lock="f4",
    trim="f4",  # added to the steering
)


@kernel
def draw_controls(world: Record, controls: Record, rules: Record) -> None:
    controls.history[:] = 0
    controls.queue[:] = 0
    controls.traction = 1 + _within(world, rules.spread)
    controls.engine = 1 + _within(world, rules.spread)
    controls.lock = 1 + _within(world, rules.spread)
    controls.trim = _within(world, rules.spread / 2)
    controls.delay = abs(_within(world, rules.longest_delay))


@kernel
def _within(world: Record, reach: float) -> float:
    return uniform(world, -reach, reach) if reach else 0.0


@kernel
def command(body: Record, controls: Record, action: Floats, rules: Record) -> None:
    steering = min(max(action[0], -rules.steer_limit), rules.steer_limit)
    throttle = min(max(action[1], rules.throttle_min), rules.throttle_max)
    remember_action(body, steering, throttle)
    for index in range(2 * rules.history - 1, 1, -1):
        controls.history[index] = controls.history[index - 2]
    controls.history[0], controls.history[1] = steering, throttle


@kernel
def drive_as_commanded(body: Record, controls: Record, car: Record, tick: int) -> None:
    """A delay that ends within a tick gives a blend of the two actions that share it."""
    queue, whole = controls.queue, int(controls.delay)
    queue[tick % _QUEUE, 0], queue[tick % _QUEUE, 1] = body.actions[0, 0], body.actions[0, 1]
    new, old, share = (tick - whole) % _QUEUE, (tick - whole - 1) % _QUEUE, controls.delay - whole
    steering = queue[new, 0] + share * (queue[old, 0] - queue[new, 0])
    throttle = queue[new, 1] + share * (queue[old, 1] - queue[new, 1])
    steering = steering * controls.lock + controls.trim
    drive(body, car, steering, throttle, controls.engine, controls.traction)
