"""What traffic keeps for each world and each road user, and reports of each step."""

from typing import NamedTuple

from hairpin.arrays import Floats
from hairpin.sim.jit import Records, inlined, record_type
from hairpin.sim.map_tables import Layer, Table
from hairpin.sim.prefetching import prefetch

NOBODY, POLICY, LOG, IDM, PARKED = range(5)
FOLLOW_LOG = -32768.0
"""As both parts of an action, this moves an agent just as its log does."""

EPISODE = record_type(
    bodies="i4",  # in use, from the first
    controlled="i4",  # the policy's are among this many first bodies
    driven="i4",  # all bodies after this many follow their logs
    first_step="i4",  # of the log
    ticks="i4",
    scripted="?",  # has IDM drivers
)

DRIVER = record_type(
    route_seed="u8",  # decides every fork of the route; 0 takes the straightest way
    control="u1",
    routed="?",  # has a route, rather than only a goal
    # On the route:
    node="i4",  # -1 without one
    forks="i4",  # passed so far
    along="f4",  # metres into the node
    travelled="f4",  # metres of route before the node
    goal_at="f4",  # metres of route before the goal
    goal_x="f4",
    goal_y="f4",
    remaining="f4",  # metres to the goal, by the route if there is one
    # The route's lane, or else the one that the body is on:
    lane="i4",  # a node, or -1
    lane_along="f4",
    lane_offset="f4",
    lane_cos="f4",  # of the angle from the lane to the body
    lane_sin="f4",
    rested="?",  # has stood still nearby, with its front at this point:
    rest_x="f4",
    rest_y="f4",
    idle_ticks="i4",
    # The last tick:
    partner="i4",  # the body that it touched, or -1
    jerk="f4",
    response="u1",  # an index into RESPONSES
    offroad="?",
    outside="?",  # its centre is beyond a road edge
    speeding="?",
    # The episode so far:
    left_road="?",
    failed="?",
    arrived="?",
    succeeded="?",
    has_goal="?",  # did not start at it
    has_edges="?",  # these three say which rules the scene has for it
    has_lights="?",
    has_signs="?",
    traced="u1",  # ticks in its trace
    judged="u1",  # of those, how many have been judged for comfort
    distance="f4",
    limited_ticks="i4",  # under a speed limit
    overspeed_ticks="i4",
    comfort_ticks="i4",  # judged for comfort
    uncomfortable_ticks="i4",
    first_remaining="f4",
    error_sum="f4",  # distances from the log
    error_steps="i4",
    last_error="f4",
)

REPORT = record_type(
    terminated="?",
    truncated="?",
    # Events, each at the onset of an incident
    success="?",
    collision="?",
    at_fault="?",
    offroad="?",
    red_light="?",
    stop_sign="?",
    overspeed="?",
    goal="?",
    hit="u1",
    # Whether each can be measured
    has_goal="?",
    has_edges="?",
    has_lights="?",
    has_signs="?",
    has_log="?",
    # This step
    touching="?",
    off_road="?",
    step_seconds="f4",
    step_distance="f4",  # negative in reverse
    step_progress="f4",
    step_creep="f4",  # metres driven just short of a red light
    step_late_braking="f4",  # the share of its chance to stop for a yellow light that it gave up
    step_discomfort="f4",  # seconds, counted for each of three limits that was exceeded
    step_log_distance="f4",  # metres from the human, times seconds; at the end, of the whole rest
    speed="f4",
    excess_speed="f4",
    lane_error="f4",  # metres left of the preferred line
    lane_cos="f4",  # 1 where there is no lane
    # The episode so far
    seconds="f4",
    distance="f4",
    speed_limit_seconds="f4",
    overspeed_seconds="f4",
    comfort_judged_seconds="f4",
    uncomfortable_seconds="f4",
    progress_share="f4",
    ade="f4",
    fde="f4",
)


class TrafficMap(NamedTuple):
    """These tables hold all that is fixed about the scenes."""

    nodes: Layer
    stops: Layer
    lights: Table
    obstacles: Layer
    logged_agents: Table
    frames: Table
    comfort_weights: Floats


class TrafficState(NamedTuple):
    """These arrays hold all that changes, with worlds first."""

    worlds: Records
    episodes: Records
    bodies: Records
    drivers: Records
    coefficients: Records
    traces: Floats


@inlined
def prefetch_drivers(state: TrafficState, w: int, maps: TrafficMap, nodes: int) -> None:
    """In world `w`, ask for the next worlds' controlled agents, and `nodes` of each one's lane."""
    if w + 4 < len(state.worlds):
        prefetch(state.bodies[w + 4], 0, state.episodes[w + 4].controlled)
        prefetch(state.drivers[w + 4], 0, state.episodes[w + 4].controlled)
    if w + 1 < len(state.worlds):
        first = maps.nodes.starts[state.worlds[w + 1].scene]
        for slot in range(state.episodes[w + 1].controlled):
            if state.bodies[w + 1, slot].active:
                prefetch(maps.nodes.rows, first + state.drivers[w + 1, slot].lane, nodes)
