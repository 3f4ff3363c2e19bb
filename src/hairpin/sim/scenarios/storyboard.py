"""Which events run: the states, triggers and priorities of OpenSCENARIO's storyboard."""

import math

import numpy as np

from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.sim.jit import Record, Records, inlined, kernel
from hairpin.sim.map_tables import Layer, project
from hairpin.sim.scenarios import state as kinds
from hairpin.sim.scenarios.actions import start_action
from hairpin.sim.scenarios.geometry import reference_point, separation
from hairpin.sim.scenarios.state import COMPLETE, HISTORY_TICKS, RUNNING, STANDBY, STARTED, Cast

_ALIKE = 1e-4  # within this, two values are equal


@kernel
def run_events(
    cast: Cast,
    conditions: Records,
    memories: Records,
    timings: Records,
    lanes: Layer,
    world: Record,
) -> bool:
    """Start and stop events as their triggers say, and return whether the scenario is to end."""
    events, progress, tick = cast.events, cast.progress, world.tick
    _end_finished(cast, tick)
    index, any_started = 1, False
    while index < len(events):
        event, now = events[index], progress[index]
        is_due = now.state == STANDBY and (
            event.when == event.until
            or _holds(cast, conditions, memories, event.when, event.until, tick)
        )
        if is_due and _makes_room(cast, index, tick):
            now.state, now.runs, now.ticks[0], any_started = RUNNING, now.runs + 1, tick + 1, True
            for own in range(index + 1, event.end):
                progress[own].state, progress[own].runs = STANDBY, 0
            if event.action != kinds.GROUP:
                start_action(cast, index, timings, lanes, world)
        may_stop = now.state != COMPLETE and event.until < event.last
        if may_stop and _holds(cast, conditions, memories, event.until, event.last, tick):
            _stop(cast, index, tick)
        index = index + 1 if now.state == RUNNING else event.end
    if any_started:
        _end_finished(cast, tick)
    story = events[0]
    may_end = story.until < story.last
    return bool(may_end and _holds(cast, conditions, memories, story.until, story.last, tick))


@kernel
def _end_finished(cast: Cast, tick: int) -> None:
    """End actions that govern their actors no more, and then events whose own are all complete."""
    for index in range(len(cast.events) - 1, 0, -1):
        event, now = cast.events[index], cast.progress[index]
        if now.state != RUNNING:
            continue
        is_busy = False
        if event.action != kinds.GROUP:
            actor = cast.actors[event.actor]
            is_busy = index in (actor.pace_event, actor.side_event)
        own = index + 1
        while own < event.end:
            is_busy |= cast.progress[own].state != COMPLETE
            own = cast.events[own].end
        if not is_busy:
            now.state = STANDBY if now.runs < event.repeats else COMPLETE
            now.ticks[kinds.ENDED - STARTED] = tick + 1


@kernel
def _makes_room(cast: Cast, index: int, tick: int) -> bool:
    """Apply an event's priority to those of its list, and return whether it may start."""
    event = cast.events[index]
    other, end = event.parent + 1, cast.events[event.parent].end
    while other < end and event.priority != kinds.PARALLEL:
        if cast.progress[other].state == RUNNING:
            if event.priority == kinds.SKIP:
                cast.progress[index].ticks[kinds.SKIPPED - STARTED] = tick + 1
                return False
            _stop(cast, other, tick)
        other = cast.events[other].end
    return True


@inlined
def _stop(cast: Cast, index: int, tick: int) -> None:
    for own in range(index, cast.events[index].end):
        now = cast.progress[own]
        if now.state != COMPLETE:
            now.state, now.ticks[kinds.STOPPED - STARTED] = COMPLETE, tick + 1


@kernel
def _holds(
    cast: Cast, conditions: Records, memories: Records, first: int, last: int, tick: int
) -> bool:
    """Check a trigger. Every condition is checked, since edges and delays need its past."""
    in_any, in_all = False, True
    for index in range(first, last):
        condition, memory = conditions[index], memories[index]
        if memory.until != tick:
            memory.since = tick
        held = _compare(cast, condition, memory, tick)
        value = held
        if condition.edge != kinds.NO_EDGE:
            is_right_way = condition.edge == kinds.EITHER or held == (
                condition.edge == kinds.RISING
            )
            # A transition is itself an edge, even at the first check.
            is_transition = condition.measure == kinds.EVENT_STATE and condition.rule >= STARTED
            was_held = memory.held if tick > memory.since else held and not is_transition
            value = held != was_held and is_right_way
        memory.held, memory.until = held, tick + 1
        delay = math.ceil(cast.numbers[condition.delay] / TICK_SECONDS - 1e-3)
        if delay:
            value = _delayed(memory, value, tick, delay)
        in_all &= value
        if condition.closes_group:
            in_any, in_all = in_any or in_all, True
    return in_any


@inlined
def _delayed(memory: Record, value: bool, tick: int, delay: int) -> bool:
    """Note the value of this tick, and return that of `delay` ticks ago."""
    word, bit = tick % HISTORY_TICKS // 64, np.uint64(1) << np.uint64(tick % 64)
    memory.history[word] = memory.history[word] | bit if value else memory.history[word] & ~bit
    then = tick - delay
    if then < memory.since:
        return False
    return bool(memory.history[then % HISTORY_TICKS // 64] >> np.uint64(then % 64) & np.uint64(1))


@inlined
def _compare(cast: Cast, condition: Record, memory: Record, tick: int) -> bool:
    if condition.measure == kinds.EVENT_STATE:
        now = cast.progress[condition.to]
        if condition.rule < STARTED:
            return bool(now.state == condition.rule)
        # It may have happened after this was checked in the last tick.
        then, seen = now.ticks[condition.rule - STARTED], memory.seen
        memory.seen = then
        return bool(then != seen and then >= max(tick, 1))
    is_defined, value = _measure(cast, condition, tick)
    excess, rule = value - cast.numbers[condition.value], condition.rule
    if abs(excess) < _ALIKE:
        return is_defined and rule in (kinds.AT_MOST, kinds.EQUAL, kinds.AT_LEAST)
    is_past = rule <= kinds.AT_MOST if excess < 0 else rule >= kinds.AT_LEAST
    return is_defined and bool(is_past or rule == kinds.UNEQUAL)


@inlined
def _measure(cast: Cast, condition: Record, tick: int) -> tuple[bool, float]:
    """Return whether a condition's measure has a value now, and the value."""
    measure, to = condition.measure, condition.to
    if measure == kinds.TIME:
        return True, tick * TICK_SECONDS
    body, actor = cast.bodies[condition.of], cast.actors[condition.of]
    if not body.present or (to >= 0 and not cast.bodies[to].present):
        return False, 0.0
    if measure == kinds.OWN_SPEED:
        return True, body.speed - (cast.bodies[to].speed if to >= 0 else 0.0)
    if measure == kinds.ACCELERATION:
        return True, float(body.acceleration)
    if measure == kinds.TRAVELLED:
        return True, float(actor.travelled)
    if measure == kinds.STANDSTILL:
        return actor.still_ticks > 0, (actor.still_ticks - 1) * TICK_SECONDS
    x, y, along = float(condition.x), float(condition.y), np.int64(condition.along)
    is_reach = measure == kinds.DISTANCE and to < 0 and condition.rule <= kinds.AT_MOST
    if is_reach and along == kinds.LINE and not condition.boxes:
        # A fast actor could pass the point between two ticks.
        now_x, now_y = reference_point(body, actor)
        last_x, last_y = now_x + body.last_x - body.x, now_y + body.last_y - body.y
        return True, math.sqrt(project(x, y, last_x, last_y, now_x, now_y)[1])
    metres, closing = separation(
        cast, np.int64(condition.of), np.int64(to), x, y, along, condition.boxes
    )
    if measure == kinds.DISTANCE:
        return True, abs(metres)
    if measure == kinds.HEADWAY:
        return metres >= 0 and body.speed > _ALIKE, metres / max(body.speed, _ALIKE)
    return closing > _ALIKE, abs(metres) / max(closing, _ALIKE)
