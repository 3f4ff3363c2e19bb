"""The scene that a policy's rollouts are made in, and the agents that the policy does not drive.

A policy knows how to take a vehicle to a goal. Everyone else gets a script, made from where they
are at `CURRENT_STEP` and from their goal, and the scripts take the place of the logged future.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Bools, Floats, Ints
from hairpin.config.sim.traffic import MOST_AGENTS
from hairpin.evaluation.wosac.rollouts import (
    CURRENT_STEP,
    FUTURE_STEPS,
    INTERVAL,
    history,
    simulated_agents,
)
from hairpin.maps.geometry import interpolate, stations, tangents
from hairpin.maps.scene import AgentKind, Lane, LaneKind, Light, Log, Scene
from hairpin.sim.traffic.logs import ARRIVED

# A world starts afresh on the last step of its log, so the poses of the one before must be the end.
_TIMES = INTERVAL * np.arange(FUTURE_STEPS + 2)
_SECONDS = INTERVAL * FUTURE_STEPS
_NEAR = ARRIVED + 0.01  # so that the simulator, in float32, finds every goal beyond it far too
APPROACH_BRAKING = 5.0  # m/s², which leaves grip for steering and time for the brakes to act
_BRAKING = 7.5  # m/s², about what the simulator's cars stop with at their goals


@dataclass(frozen=True, eq=False)
class Stage:
    scene: Scene
    """Its log starts at `CURRENT_STEP`, has only `simulated_agents`, and scripts for its future."""
    driven: Ints
    """These of its agents are for the policy. The rest are marked as experts."""
    scripts: Floats
    """These poses [agents, FUTURE_STEPS, 4] count for the agents that are not driven."""


def stage_scene(scene: Scene, *, true_goals: bool, only_vehicles: bool, true_paths: bool) -> Stage:
    """Stage a scene. With `true_paths`, driven agents keep their logs, for a driver to follow.

    Without `true_goals`, nothing after `CURRENT_STEP` is used: goals are forecast, and lights
    never change.
    """
    now = _from_now(history(scene), simulated_agents(scene))
    start = now.positions[:, 0]
    ways = {} if true_goals else _ways_along_lanes(scene, now)
    goals = now.goals if true_goals else start[:, :2] + now.velocities[:, 0] * _SECONDS
    for agent, way in ways.items():
        goals[agent] = way[-1]
    has_goal = np.linalg.norm(goals - start[:, :2], axis=1) > _NEAR
    wanted = has_goal & ((now.kinds == AgentKind.VEHICLE) | (not only_vehicles))
    wanted &= wanted.cumsum() <= MOST_AGENTS

    places, headings = _scripts(now, goals, has_goal)
    for agent, way in ways.items():
        places[agent], steps = way[:-1], np.gradient(way[:-1], axis=0)
        headings[agent] = np.arctan2(steps[:, 1], steps[:, 0])
    positions = np.dstack([places, elevations(scene, start, places)])
    velocities = np.gradient(places, INTERVAL, axis=1)
    valid = np.ones(headings.shape, bool)
    scripts = np.dstack([positions, headings])[:, 1:-1]
    tracks: dict[str, Any] = {"positions": positions, "headings": headings}
    tracks |= {"velocities": velocities, "valid": valid}
    for name, track in tracks.items():
        logged = getattr(now, name)[:, : FUTURE_STEPS + 1 if true_paths else 1]
        track[wanted, : logged.shape[1]] = logged[wanted]
    valid[wanted, -1] = not true_paths
    log = replace(now, **tracks, goals=goals, expert=~wanted)

    known = scene if true_goals else _without_future_lights(scene)
    signals = tuple(
        x if x.states is None else replace(x, states=x.states[CURRENT_STEP:], stop_points=None)
        for x in known.signals
    )
    return Stage(known.replace(log=log, signals=signals), np.flatnonzero(wanted), scripts)


def elevations(scene: Scene, start: Floats, places: Floats) -> Floats:
    """Return z along `places` [n, steps, 2]: that of `start` [n, 3], plus the lanes' rise."""
    if not scene.lanes:
        return np.repeat(start[:, 2:], places.shape[1], axis=1)
    points = np.vstack([np.column_stack([x.centre, x.elevation]) for x in scene.lanes])
    tree = KDTree(points)  # in 3-D, which keeps an agent from the lanes of a bridge above it
    first = level = points[tree.query(start)[1], 2]
    levels, last = np.empty(places.shape[:2]), start[:, :2]
    for step in range(places.shape[1]):
        moved, level = (places[:, step] != last).any(axis=1), level.copy()
        last = places[:, step]
        nearest = tree.query(np.column_stack([last, level])[moved])[1]
        level[moved] = points[nearest, 2]
        levels[:, step] = level
    return np.asarray(start[:, 2:] + levels - first[:, None])


def _ways_along_lanes(scene: Scene, now: Log) -> dict[int, Floats]:
    """Forecast each moving vehicle's and cyclist's places [times + 1, 2], the last its goal.

    The goal lies a braking distance further on, so that nobody need slow down for it in time.
    """
    follower, ways = LaneFollower(scene.lanes), {}
    speeds = np.linalg.norm(now.velocities[:, 0], axis=1)
    for agent in np.flatnonzero((now.kinds != AgentKind.PEDESTRIAN) & (speeds * _SECONDS > _NEAR)):
        speed, ground = speeds[agent], now.positions[agent, 0] - (0, 0, now.sizes[agent, 2] / 2)
        metres = np.append(speed * _TIMES, speed * _TIMES[-1] + speed**2 / (2 * APPROACH_BRAKING))
        heading, velocity = now.headings[agent, 0], now.velocities[agent, 0]
        if velocity @ [np.cos(heading), np.sin(heading)] > 0:  # one that reverses follows no lane
            ways[int(agent)] = follower.places(ground, velocity / speed, metres)
    return ways


def _without_future_lights(scene: Scene) -> Scene:
    """Cut the lights' logs after `CURRENT_STEP`, and drop what is only seen later.

    That includes the stop sign that stands for a flashing red, whose own state is unknown.
    """
    past, signals, unknown_signs = slice(CURRENT_STEP + 1), [], set()
    for signal in scene.signals:
        if signal.states is None:
            signals.append(signal)
            continue
        has_colour = (signal.states[past] != Light.UNKNOWN).any()
        is_seen = signal.stop_points is not None and signal.stop_points[past].any()
        if has_colour or is_seen:
            signals.append(replace(signal, states=signal.states[past]))
        if has_colour or not is_seen:
            unknown_signs.add((signal.lane, signal.station))
    signs = tuple(x for x in scene.stop_signs if (x.lane, x.station) not in unknown_signs)
    return scene.replace(signals=tuple(signals), stop_signs=signs)


def _from_now(log: Log, agents: Ints) -> Log:
    lasting = {name: getattr(log, name)[agents] for name in ("ids", "kinds", "sizes", "goals")}
    names = "positions", "headings", "velocities", "valid"
    tracks = {name: getattr(log, name)[agents, CURRENT_STEP:] for name in names}
    return Log(**lasting, **tracks, expert=log.expert[agents])


def _scripts(now: Log, goals: Floats, has_goal: Bools) -> tuple[Floats, Floats]:
    """Return places [agents, times, 2] and headings: straight to the goal, or else to a halt."""
    start, velocity = now.positions[:, 0, :2], now.velocities[:, 0]
    way = np.where(has_goal[:, None], goals - start, velocity)
    length, speed = (np.linalg.norm(each, axis=1, keepdims=True) for each in (way, velocity))
    onward = np.minimum(np.maximum(speed, length / _SECONDS) * _TIMES, length)
    braked = np.minimum(_TIMES, speed / _BRAKING)
    metres = np.where(has_goal[:, None], onward, speed * braked - _BRAKING * braked**2 / 2)
    places = start[:, None] + metres[..., None] * (way / np.maximum(length, 1e-9))[:, None]
    headings = np.where(has_goal, np.arctan2(way[:, 1], way[:, 0]), now.headings[:, 0])
    return places, np.repeat(headings[:, None], len(_TIMES), axis=1)


_SPACING = 1.0  # m between the points of a lane
_LANE_REACH = 2.5  # m from a lane's centre within which one follows it
_ALIGNED = np.cos(np.radians(35))
_HEADING_COST = 30.0  # m² of distance that count as much as a right angle
_LOOK_AHEAD = 20  # points into a lane at which its direction is judged
_SETTLING = 40.0  # m over which one drifts to the lane's centre
_MOST_LANES = 200  # on one way, since lanes of no length may form a loop


class LaneFollower:
    """It follows a scene's lanes, and takes the straightest way at each fork."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes = lanes
        self._lines = {
            index: _resample(lane)
            for index, lane in enumerate(lanes)
            if lane.kind != LaneKind.SIDEWALK
        }
        lines = self._lines.values()
        self._places = [(i, row) for i, line in self._lines.items() for row in range(len(line))]
        self._directions = np.vstack([np.empty((0, 2)), *(tangents(x[:, :2]) for x in lines)])
        self._tree = KDTree(np.vstack([np.empty((0, 3)), *lines]))

    def places(self, ground: Floats, direction: Floats, metres: Floats) -> Floats:
        """Return points [n, 2] at `metres` [n] from `ground` [3], setting off along `direction`.

        The way runs straight on where no lane goes that way, and beyond the end of the last lane.
        """
        way = ground[None, :2]
        if (found := self._place_on_lane(ground, direction)) is not None:
            way = self._lanes_from(*found, metres.max())
            drift = np.maximum(1 - stations(way) / _SETTLING, 0)
            way = way + drift[:, None] * (ground[:2] - way[0])
            direction = tangents(way)[-1] if len(way) > 1 else direction
        way = np.vstack([way, way[-1] + direction * (metres.max() + 1)])
        return interpolate(metres, stations(way), way)

    def _place_on_lane(self, ground: Floats, direction: Floats) -> tuple[int, int] | None:
        """Find the lane, and the point of it, that lies nearest and goes the same way."""
        near = np.array(self._tree.query_ball_point(ground, _LANE_REACH, return_sorted=True), int)
        near = near[self._directions[near] @ direction > _ALIGNED]
        if not len(near):
            return None
        costs = np.square(self._tree.data[near] - ground).sum(axis=1)
        # Lanes that have just forked still overlap, so where they lead counts too.
        onward = np.array([self._direction_ahead(*self._places[index]) for index in near])
        costs += _HEADING_COST * (1 - self._directions[near] @ direction) + 1 - onward @ direction
        return self._places[int(near[costs.argmin()])]

    def _lanes_from(self, lane: int, row: int, metres: float) -> Floats:
        parts = [self._lines[lane][row:, :2]]
        covered = stations(parts[0])[-1]
        while covered < metres and len(parts) < _MOST_LANES:
            heading = tangents(self._lines[lane][:, :2])[-1]
            onward = [index for index in self._lanes[lane].successors if index in self._lines]
            if not onward:
                break
            lane = onward[np.argmax([self._direction_ahead(i, 0) @ heading for i in onward])]
            parts.append(self._lines[lane][1:, :2])
            covered += self._lanes[lane].length
        return np.vstack(parts)

    def _direction_ahead(self, lane: int, row: int) -> Floats:
        line = self._lines[lane][:, :2]
        end = min(row + _LOOK_AHEAD, len(line) - 1)
        return np.asarray(tangents(line[end - 1 : end + 1])[0])


def _resample(lane: Lane) -> Floats:
    """Return evenly spaced points [n, 3], since some formats thin their lines."""
    along = stations(lane.centre)
    even = np.linspace(0, along[-1], int(along[-1] / _SPACING) + 2)
    return interpolate(even, along, np.column_stack([lane.centre, lane.elevation]))
