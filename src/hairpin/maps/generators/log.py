"""Seeded logged scenes in generated towns, so that working with logs needs no download.

Each agent follows the lanes at a smooth speed, and is kept only if it meets none of the others.
"""

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache

import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from hairpin.arrays import Array, Floats
from hairpin.maps.generators.town import generate_town
from hairpin.maps.geometry import curvatures, interpolate, stations, tangents
from hairpin.maps.scene import AgentKind, Lane, LaneKind, Log, Scene

_LOGS_A_TOWN, _STEPS, _INTERVAL = 16, 91, 0.1
_RADIUS = 70.0  # metres from the middle of the scene within which agents start
_ATTEMPTS, _PARKED_SHARE, _PEDESTRIAN_SHARE = 36, 0.1, 0.15
_CORNERING, _CLEARANCE = 2.5, 0.5  # m/s² and metres


@dataclass(frozen=True)
class _Track:
    kind: AgentKind
    size: Floats  # [3]
    places: Floats  # [steps, 2]
    directions: Floats  # [steps, 2]
    speeds: Floats  # [steps]

    def meets(self, other: "_Track") -> bool:
        gaps = np.abs(self._discs[:, None] - other._discs)
        return bool(gaps.min() < 0.6 * (self.size[1] + other.size[1]) + _CLEARANCE)

    @cached_property
    def _discs(self) -> Array:
        """Return [4, steps] centres of discs that cover its box, as complex numbers."""
        along = np.linspace(-0.5, 0.5, 4) * (self.size[0] - self.size[1] / 2)
        return np.asarray((self.places + along[:, None, None] * self.directions) @ [1, 1j])


def generate_log(seed: int) -> Scene:
    """Generate nine seconds of traffic in a town without stop lines. Nearby seeds share a town."""
    town, rng = _town(seed // _LOGS_A_TOWN), np.random.default_rng(seed)
    middle = town.lanes[rng.integers(len(town.lanes))].centre[0]
    roads, sidewalks = (_lanes_near(middle, town, x) for x in (LaneKind.DRIVING, LaneKind.SIDEWALK))
    tracks: list[_Track] = []
    for attempt in range(_ATTEMPTS):
        on_foot = attempt > 0 and rng.random() < _PEDESTRIAN_SHARE
        parked = attempt > 0 and rng.random() < _PARKED_SHARE
        lanes, chances = sidewalks if on_foot else roads
        track = _draw_track(town, lanes[rng.choice(len(lanes), p=chances)], parked, rng)
        if not any(track.meets(other) for other in tracks):
            tracks.append(track)
    kinds, sizes, places, directions, speeds = (
        np.array([getattr(track, field.name) for track in tracks]) for field in fields(_Track)
    )
    heights = np.broadcast_to(sizes[:, None, 2:] / 2, (*speeds.shape, 1))
    log = Log(
        ids=np.arange(len(tracks)),
        kinds=kinds,
        sizes=sizes,
        positions=np.concatenate([places, heights], axis=2),
        headings=np.arctan2(directions[..., 1], directions[..., 0]),
        velocities=speeds[..., None] * directions,
        valid=np.ones(speeds.shape, bool),
        goals=places[:, -1],
        expert=np.zeros(len(tracks), bool),
        recorder=0,
    )
    return town.replace(name=f"log-{seed}", log=log)


@lru_cache(1)
def _town(seed: int) -> Scene:
    return generate_town(seed).replace(signals=(), stop_signs=())


def _lanes_near(middle: Floats, town: Scene, kind: LaneKind) -> tuple[list[Lane], Floats]:
    """Return the lanes of a kind, and the chance that an agent starts on each."""
    lanes = [lane for lane in town.lanes if lane.kind == kind]
    gaps = np.array([np.hypot(*(lane.centre[len(lane.centre) // 2] - middle)) for lane in lanes])
    weights = np.array([len(lane.centre) for lane in lanes]) * (gaps < gaps.min() + _RADIUS)
    return lanes, weights / weights.sum()


def _draw_track(town: Scene, first: Lane, parked: bool, rng: np.random.Generator) -> _Track:
    path, on_foot = _draw_path(town, first, rng), first.kind == LaneKind.SIDEWALK
    along = stations(path)
    cruise = rng.uniform(0.8, 1.6) if on_foot else rng.uniform(0.5, 1.1) * (first.speed_limit or 10)
    allowed = np.minimum(np.sqrt(_CORNERING / np.maximum(np.abs(curvatures(path)), 1e-6)), cruise)
    allowed = uniform_filter1d(minimum_filter1d(allowed, 31), 25) * (not parked)
    metres, speeds = np.zeros(_STEPS), np.zeros(_STEPS)
    metres[0] = rng.uniform(0, first.length)
    speeds[0] = np.interp(metres[0], along, allowed) * rng.random() ** 0.5
    for step in range(1, _STEPS):
        wanted = np.interp(metres[step - 1], along, allowed, right=0)
        speeds[step] = min(speeds[step - 1] + 1.5 * _INTERVAL, wanted)
        metres[step] = metres[step - 1] + speeds[step] * _INTERVAL
    directions = interpolate(metres, along, tangents(path))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    size = np.array([0.8, 0.8, 1.7]) if on_foot else rng.uniform((4, 1.7, 1.4), (4.9, 2, 1.8))
    who = AgentKind.PEDESTRIAN if on_foot else AgentKind.VEHICLE
    return _Track(who, size, interpolate(metres, along, path), directions, speeds)


def _draw_path(town: Scene, lane: Lane, rng: np.random.Generator) -> Floats:
    """Draw [n, 2] points a metre apart, along `lane` and far enough beyond it for any agent."""
    parts, metres = [lane.centre], 0.0
    while lane.successors and metres < 200:
        lane = town.lanes[rng.choice(lane.successors)]
        parts.append(lane.centre[1:])
        metres += lane.length
    points = np.concatenate(parts)
    along = stations(points)
    return interpolate(np.linspace(0, along[-1], int(along[-1]) + 3), along, points)
