"""The tables that a scenario is compiled to, and what each world keeps as it plays out.

Any of a scenario's numbers may be drawn for each episode. So a table holds only the number's
index, and each world has its own `numbers`.
"""

from typing import NamedTuple, get_args

from hairpin.arrays import Floats
from hairpin.config.scenario import Infraction, events
from hairpin.sim.jit import Records, record_type
from hairpin.sim.map_tables import Table

NONE = -1
# What an event does:
(
    GROUP, SPEED, CHANGE_LANE, OFFSET, CROSS, FOLLOW, TELEPORT, KEEP_GAP, KEEP_HEADWAY, USE_IDM,
    REMOVE,
) = range(11)  # fmt: skip
BY_SECONDS, BY_METRES, BY_RATE, BY_ACCELERATION = range(4)
# These follow the order of the words in `config.scenario.events`.
STEP, LINEAR, CUBIC, SINUSOIDAL = range(len(get_args(events.Shape)))
PARALLEL, OVERRIDE, SKIP = range(len(get_args(events.Priority)))
STANDBY, RUNNING, COMPLETE, STARTED, ENDED, STOPPED, SKIPPED = range(len(get_args(events.State)))
NO_EDGE, RISING, FALLING, EITHER = range(len(get_args(events.Edge)))
LINE, ROAD, HEADING, SIDE, ACROSS = range(len(get_args(events.Direction)))
LESS, AT_MOST, EQUAL, UNEQUAL, AT_LEAST, MORE = range(len(get_args(events.Rule)))
(
    TIME, DISTANCE, HEADWAY, TTC, OWN_SPEED, ACCELERATION, TRAVELLED, STANDSTILL, EVENT_STATE,
) = range(len(events.MEASURES))  # fmt: skip
HISTORY_TICKS = 512  # more than the longest delay

HEADER = record_type(
    seconds="i4",
    progress="i4",  # NONE for the default
    seed="i8",  # NONE unless it is fixed
    **dict.fromkeys(get_args(Infraction), "?"),  # whether each is forbidden
)

ROLE = record_type(length="i4", width="i4", height="i4", centre="f4", kind="u1")

# Events form a tree, listed with each before its own events. The first is the whole scenario.
EVENT = record_type(
    parent="i4",
    end="i4",  # the first event after all of its own
    when="i4",  # conditions from here to `until` start it,
    until="i4",  # and those from here to `last` stop it
    last="i4",
    repeats="i4",
    actor="i4",
    of="i4",
    value="i4",  # the speed, lanes, gap or place along the way
    lanes="i4",
    offset="i4",
    heading="i4",
    arrives="i4",
    factor="i4",  # of a speed, or the pace of a timed path
    lead="i4",
    amount="i4",  # seconds, metres, a rate or an acceleration, by `dimension`
    limits=("i4", 3),
    node="i4",  # the first of its way, or NONE
    zero="f4",  # metres along the way from which `value` counts
    length="f4",  # metres to the end of the way
    first_time="i4",
    times="i4",
    action="u1",
    priority="u1",
    dimension="u1",
    shape="u1",
    continuous="?",
    boxes="?",
    from_start="?",  # its times count from the start of the episode
    joins="?",  # it takes up its way at the nearest point, rather than at the first
)

CONDITION = record_type(
    value="i4",
    delay="i4",
    of="i4",
    to="i4",  # an actor or an event, or NONE for this point:
    x="f4",
    y="f4",
    measure="u1",
    rule="u1",  # or the state of the event
    along="u1",
    edge="u1",
    boxes="?",
    closes_group="?",
)

TIMING = record_type(seconds="f4", metres="f4")

ACTOR = record_type(
    speed="f4",
    next_speed="f4",
    offset="f4",  # metres left of its way
    sideways="f4",  # m/s to the left
    slant="f4",  # rad between its way and its motion
    yaw="f4",  # rad between its motion and its body
    centre="f4",
    travelled="f4",
    still_ticks="i4",
    pace_event="i4",  # the events that govern its speed, its offset and its clock, or NONE
    side_event="i4",
    timed_event="i4",
    timed_from="i4",  # a tick
    by_idm="?",
    by_checkpoint="?",
)

PROGRESS = record_type(
    start="f4",  # the speed or offset that a change began with, and that it aims at
    target="f4",
    share="f4",  # of the change that is done
    span="f4",  # the seconds or metres that it takes
    runs="i4",
    ticks=("i4", 4),  # one more than the tick at which it last started, ended, stopped or skipped
    state="u1",
)

MEMORY = record_type(
    history=("u8", HISTORY_TICKS // 64),  # a bit for each tick
    since="i4",  # it has been checked at every tick from this one
    until="i4",  # to just before this one
    seen="i4",  # the last transition that it reported
    held="?",  # the last comparison
)

DRIVE = record_type(
    rng="u8",  # the world's own, while the scenario's seed takes its place
    start="f4",  # metres along the ego's way
    finish="f4",
    first_speed="f4",
    closest="f4",  # metres between the ego and any actor
    impact_speed="f4",  # m/s between the ego and what it last struck
    covered="f4",
    is_over="?",
    stalled="?",
    violation="?",
)


class Scripts(NamedTuple):
    """These tables hold all that is fixed about the scenarios."""

    headers: Records  # [scenes]
    roles: Table
    events: Table
    conditions: Table
    timings: Table


class Play(NamedTuple):
    """These arrays hold what scenarios add to traffic's state, with worlds first."""

    drives: Records
    numbers: Floats
    actors: Records  # in the order of the bodies, so that the ego is the first
    progress: Records  # of each event
    memories: Records  # of each condition


class Cast(NamedTuple):
    """These are one world's rows of the state and the tables, as kernels pass them around."""

    bodies: Records
    drivers: Records
    actors: Records
    numbers: Floats
    nodes: Records
    events: Records
    progress: Records
