"""Stop lines, and the state of their traffic lights, whether logged or timed."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from hairpin.arrays import Floats, Ints
from hairpin.config.sim.traffic import TICK_SECONDS
from hairpin.maps.geometry import interpolate, stations, tangents
from hairpin.maps.scene import Lane, LaneKind, Light, Scene, Signal, StopSign
from hairpin.sim.contact import LEVEL_GAP
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.map_tables import Layer, Table, members_near, origin_of, rows_of
from hairpin.sim.state import mix

SIGN = 4  # what a stop line shows is a Light, or this
STOP_REACH = 12.0  # metres from a body's centre within which its front can cross a line
HARDEST_FOR_YELLOW = 3.5  # m/s² of braking, beyond which a driver goes on
_JUST_SHORT, _SAME_LINE = 2.5, 1.0  # metres

STOP = record_type(
    ax="f4",  # across the lane, from left to right
    ay="f4",
    bx="f4",
    by="f4",
    z="f4",
    cos="f4",  # of the lane's direction
    sin="f4",
    half_width="f4",
    lane="i4",
    station="f4",
    is_sign="?",
    is_lit="?",  # a light that shows something
    junction="i4",
    phase="i4",
    phases="i4",
    first_state="i4",  # among the scene's logged states
    states="i4",  # 0 for a light that follows the controller
)
LOGGED_STATE = record_type(light="u1")
GREEN, YELLOW, RED = int(Light.GREEN), int(Light.YELLOW), int(Light.RED)

_SPACING = 1.0  # metres between the points of lanes that are compared
_PARALLEL = np.cos(np.radians(35))
_LONGEST_IN_JUNCTION, _ONE_JUNCTION = 80.0, 25.0  # metres


def build_stop_lines(scene: Scene, timed: bool = False) -> Records:
    """Return the signals' lines, then the stop signs'. `timed` lights replace logged ones."""
    scene = add_timed_lights(scene) if timed else scene
    lines: list[Signal | StopSign] = [*scene.signals, *scene.stop_signs]
    rows, origin, logged = np.zeros(len(lines), STOP), origin_of(scene), 0
    for row, line in zip(rows, lines, strict=True):
        lane = scene.lanes[line.lane]
        columns = [lane.centre - origin, tangents(lane.centre), lane.elevation, lane.left_width]
        values = np.column_stack([*columns, lane.right_width])
        at = interpolate(np.array([line.station]), stations(lane.centre), values)[0]
        x, y, cos, sin, row["z"], left, right = at
        row["cos"], row["sin"] = cos, sin = (cos, sin) / np.maximum(np.hypot(cos, sin), 1e-9)
        row["ax"], row["ay"] = x - left * sin, y + left * cos
        row["bx"], row["by"] = x + right * sin, y - right * cos
        row["half_width"], row["lane"], row["station"] = (left + right) / 2, line.lane, line.station
        if not isinstance(line, Signal):
            row["is_sign"] = True
        elif line.states is not None:
            row["first_state"], row["states"] = logged, len(line.states)
            logged += len(line.states)
            # Without a log, the states are those that another simulator has yet to fill in.
            row["is_lit"] = scene.log is None or is_lit(line)
        else:
            phases = 1 + max(s.phase for s in scene.signals if s.junction == line.junction)
            row["junction"], row["phase"], row["phases"] = line.junction, line.phase, phases
            row["is_lit"] = True
    return rows


def build_logged_lights(scene: Scene) -> Records:
    states = [signal.states for signal in scene.signals if signal.states is not None]
    return np.concatenate([[], *states]).astype(np.uint8).view(LOGGED_STATE)


@inlined
def signal_state(stop: Record, world: Record, episode: Record, lights: Table, rules: Record) -> int:
    """Return a Light, or SIGN. A light whose logged states have run out keeps the last."""
    if stop.is_sign:
        return SIGN
    if stop.states:
        step = min(episode.first_step + world.tick, stop.states - 1)
        return int(lights.rows[lights.starts[world.scene] + stop.first_state + step].light)
    turn = rules.green + rules.yellow + rules.all_red
    cycle = turn * stop.phases
    start = float(mix(world.seed + np.uint64(stop.junction + 1)) >> np.uint64(40)) * 2.0**-24
    time = (start * cycle + world.tick * TICK_SECONDS + cycle - stop.phase * turn) % cycle
    if time < rules.green:
        return GREEN
    return YELLOW if time < rules.green + rules.yellow else RED


@kernel
def fill_signal_states(
    worlds: Records, episodes: Records, stops: Table, logged: Table, rules: Record, out: Ints
) -> None:
    for w in range(len(worlds)):
        lines = rows_of(stops, worlds[w].scene)
        for index in range(len(lines)):
            out[w, index] = signal_state(lines[index], worlds[w], episodes[w], logged, rules)


@inlined
def lights_and_signs(stops: Layer, scene: int) -> tuple[bool, bool]:
    """Return whether a scene has any working light, and whether it has any stop sign."""
    has_lights = False
    for stop in rows_of(stops, scene):
        if stop.is_sign:
            return has_lights, True
        has_lights |= stop.is_lit
    return has_lights, False


@inlined
def is_same_line(a: Record, b: Record) -> bool:
    gap, aside = before_line(a, (b.ax + b.bx) / 2, (b.ay + b.by) / 2)
    level = abs(a.z - b.z) <= LEVEL_GAP
    return bool(max(abs(gap), aside) < _SAME_LINE and a.cos * b.cos + a.sin * b.sin > 0.5 and level)


@inlined
def before_line(stop: Record, x: float, y: float) -> tuple[float, float]:
    """Return the metres from a point to a stop line, and aside from its middle."""
    dx, dy = (stop.ax + stop.bx) / 2 - x, (stop.ay + stop.by) / 2 - y
    return dx * stop.cos + dy * stop.sin, abs(dy * stop.cos - dx * stop.sin)


@inlined
def record_stop(body: Record, driver: Record) -> None:
    x, y = body.x + body.length / 2 * body.cos, body.y + body.length / 2 * body.sin
    if abs(body.speed) < 0.1:
        driver.rested, driver.rest_x, driver.rest_y = True, x, y
    elif (x - driver.rest_x) ** 2 + (y - driver.rest_y) ** 2 > STOP_REACH**2:
        driver.rested = False


@inlined
def has_stopped_for(stop: Record, driver: Record) -> bool:
    """Return whether a driver stopped for a sign. Lanes that fork share it, so go by place."""
    return bool(stop.is_sign) and has_stopped_at(stop, driver)


@inlined
def has_stopped_at(stop: Record, driver: Record) -> bool:
    return bool(driver.rested) and -1 < before_line(stop, driver.rest_x, driver.rest_y)[0] < 6


@inlined
def line_reached(stops: Layer, scene: int, body: Record) -> tuple[int, bool]:
    """Return the row of a stop line that a body's front is just short of or has just crossed.

    It is -1 if there is none, and comes with whether it was crossed.
    """
    reached = -1
    start, end = members_near(stops, scene, body.x, body.y)
    for member in range(start, end):
        index = stops.members[member]
        stop = stops.rows[index]
        if body.cos * stop.cos + body.sin * stop.sin < 0.5 or abs(stop.z - body.z) > LEVEL_GAP:
            continue
        nose = body.length / 2
        gap, aside = before_line(stop, body.x + nose * body.cos, body.y + nose * body.sin)
        if gap <= _JUST_SHORT and aside <= stop.half_width:
            x = body.last_x + nose * np.cos(body.last_heading)
            y = body.last_y + nose * np.sin(body.last_heading)
            if before_line(stop, x, y)[0] > 0:
                if gap <= 0:
                    return int(index), True
                reached = int(index)
    return reached, False


def add_timed_lights(scene: Scene) -> Scene:
    """Return the scene with a controller at each junction whose log shows red or green.

    A log has only a few seconds of the lights that the recording car could see. So junctions are
    found from where lanes cross, and each approach gets a light and a phase of its own.
    """
    logged = [each for each in scene.signals if each.states is not None]
    if scene.log is None or not logged:
        return scene
    lines = {each.lane: each.station for each in logged}
    lit = [each.lane for each in logged if is_lit(each)]
    junctions = _junctions(scene.lanes, lines)
    signed = {sign.lane for sign in scene.stop_signs}
    lanes, signals = list(scene.lanes), []
    for junction in np.unique(junctions[lit]).tolist():
        members = np.flatnonzero(junctions == junction).tolist()
        for lane in members:
            if lines.get(lane, 0.0) < lanes[lane].length / 2:  # or else it only leads up to it
                lanes[lane] = replace(lanes[lane], junction=junction)
        inner = {onward for lane in members for onward in scene.lanes[lane].successors}
        entries = [x for x in members if x in lines or (x not in inner and x not in signed)]
        approaches: list[Floats] = []
        for lane in entries:
            station = lines.get(lane, 0.0)
            heading = _points(scene.lanes[lane], np.array([station]))[0, 3:]
            phase = next((i for i, x in enumerate(approaches) if x @ heading > _PARALLEL), None)
            if phase is None:
                phase = len(approaches)
                approaches.append(heading)
            signals.append(Signal(lane, station, junction=junction, phase=phase))
    return scene.replace(lanes=tuple(lanes), signals=tuple(signals))


def is_lit(signal: Signal) -> bool:
    return signal.states is None or bool(np.isin(signal.states, (Light.GREEN, Light.RED)).any())


def _junctions(lanes: tuple[Lane, ...], lines: dict[int, float]) -> Ints:
    """Label lanes [lanes] alike that cross, fork or start at neighbouring lights."""
    chosen = [
        index
        for index, lane in enumerate(lanes)
        if index in lines or (lane.kind == LaneKind.DRIVING and lane.length < _LONGEST_IN_JUNCTION)
    ]
    parts = [_points(lanes[x], np.arange(0, lanes[x].length, _SPACING)) for x in chosen]
    points, owners = np.vstack(parts), np.repeat(chosen, [len(part) for part in parts])
    a, b = KDTree(points[:, :3]).query_pairs(_SPACING, output_type="ndarray").T
    crosses = np.abs((points[a, 3:] * points[b, 3:]).sum(axis=1)) < _PARALLEL
    starts = np.array([part[0, :3] for part in parts])
    forks = KDTree(starts).query_pairs(_SPACING / 2, output_type="ndarray")
    places = np.vstack([_points(lanes[x], np.array([at]))[:, :3] for x, at in lines.items()])
    abreast = KDTree(places).query_pairs(_ONE_JUNCTION, output_type="ndarray")
    pairs = np.vstack(
        [np.c_[owners[a], owners[b]][crosses], np.take(chosen, forks), np.take([*lines], abreast)]
    )
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(lanes), len(lanes)))
    return np.asarray(connected_components(graph, directed=False)[1])


def _points(lane: Lane, at: Floats) -> Floats:
    """Return x, y, z and the direction [n, 5] of a lane, at n distances along it."""
    columns = np.column_stack([lane.centre, lane.elevation, tangents(lane.centre)])
    return interpolate(at, stations(lane.centre), columns)
