"""The mistakes of inattentive and erratic drivers, and of pedestrians who step out.

Who is such a driver, and when it has which lapse, is a hash of the episode's seed. So lapses need
no state, and leave all other random draws of the episode as they are.
"""

import math

import numpy as np

from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import project
from hairpin.sim.state import PEDESTRIAN, draw_from_seed, to_body_frame
from hairpin.sim.traffic.network import CROSSING
from hairpin.sim.traffic.route import walk
from hairpin.sim.traffic.state import IDM

NO_LAPSE, MISSES_SIGNALS, MISSES_CROSSING_TRAFFIC, BRAKES, SWERVES, SPEEDS, STEPS_OUT = range(7)

NEEDLESS_BRAKING = 6.0  # m/s²
SPEEDING = 1.4  # times the speed that limits and bends allow
_SWERVE = 1.2  # metres to either side
_STRIDE = 1.0  # metres before a crossing at which a pedestrian stops
_SPELL_TICKS, _BRAKING_TICKS = 60, 15  # a driver draws a new lapse, or none, for each spell
# A vehicle that is so many seconds away, beyond its own nose, can still stop by braking hard.
_STEPPING_SECONDS, _NOSE, _LONGEST_WAIT = (1.5, 2.5), 3.0, 100  # seconds, metres, ticks


@inlined
def find_lapse(world: Record, body: Record, driver: Record, index: int, rules: Record) -> int:
    """Return the lapse that the driver of a world's body `index` has at this tick."""
    if driver.control != IDM:  # a built-in policy is asking
        is_erratic = rules.policy_is_erratic and body.kind != PEDESTRIAN
        return _draw_lapse(world, index, is_erratic) if is_erratic else NO_LAPSE
    if body.kind == PEDESTRIAN:
        share = rules.stepping_out_share
        return STEPS_OUT if share > 0 and draw_from_seed(world, index, 0) < share else NO_LAPSE
    share = rules.erratic_share + rules.inattentive_share
    if share == 0:
        return NO_LAPSE
    lot = draw_from_seed(world, index, 0)
    return _draw_lapse(world, index, lot < rules.erratic_share) if lot < share else NO_LAPSE


@kernel
def _draw_lapse(world: Record, index: int, is_erratic: bool) -> int:
    spell, ticks = _spell_of(world, index)
    choice = int(4 * draw_from_seed(world, index, 1 + spell))
    if not is_erratic:
        return (MISSES_SIGNALS, MISSES_CROSSING_TRAFFIC, NO_LAPSE, NO_LAPSE)[choice]
    return (BRAKES if ticks < _BRAKING_TICKS else NO_LAPSE, SWERVES, SPEEDS, NO_LAPSE)[choice]


@kernel
def swerve_offset(world: Record, index: int) -> float:
    """Return the metres left of its lane's centre at which a swerving driver aims."""
    return float(_SWERVE * np.sin(2 * np.pi * _spell_of(world, index)[1] / _SPELL_TICKS))


@kernel
def waits_to_step_out(bodies: Records, body: Record, driver: Record, nodes: Records) -> bool:
    """Return whether a pedestrian stays at the kerb. It sets off just as a vehicle comes."""
    # It cuts the corner, and so has to wait while it is still on the sidewalk's own node.
    ahead = walk(nodes, driver.node, driver.forks, driver.route_seed, driver.along + _STRIDE)[0]
    crossing = nodes[ahead]
    if crossing.kind != CROSSING or ahead == driver.node:
        return False
    has_waited = driver.rested and math.hypot(driver.rest_x - body.x, driver.rest_y - body.y) < 4
    if has_waited and body.speed > 0.1:
        return False
    is_due = driver.idle_ticks > _LONGEST_WAIT
    for other in bodies:
        is_traffic = other.present and other.kind != PEDESTRIAN and other.speed > 0.5
        is_coming = is_traffic and to_body_frame(other, body.x, body.y)[0] > 0
        if is_coming and abs(other.z - body.z) <= LEVEL_GAP:
            gap = project(other.x, other.y, crossing.ax, crossing.ay, crossing.bx, crossing.by)[1]
            seconds = (math.sqrt(gap) - _NOSE) / other.speed
            if seconds < _STEPPING_SECONDS[0]:
                return True
            is_due |= seconds < _STEPPING_SECONDS[1]
    return not is_due


@inlined
def _spell_of(world: Record, index: int) -> tuple[int, int]:
    """Return the number of a driver's spell, and the ticks into it."""
    ticks = world.tick + 23 * index  # so that drivers do not all brake at once
    return ticks // _SPELL_TICKS, ticks % _SPELL_TICKS
