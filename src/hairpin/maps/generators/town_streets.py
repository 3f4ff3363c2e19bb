"""The shapes of a generated town's streets, and of the curves that join them.

Points and directions are complex numbers, x + iy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array
from hairpin.maps.generators.town_plan import STRAIGHT_ON, Profile, TownPlan, Way

STEP = 0.8  # m between points, leaving slack for the outer lanes of a curve


class Pose(NamedTuple):
    point: complex
    direction: complex


@dataclass(frozen=True)
class Street:
    """One direction of a street, from the mouth of one node to that of the next."""

    profile: Profile
    centre_line: Array  # [n]
    directions: Array  # [n]

    def line(self, offset: float) -> Array:
        """[n] points `offset` metres to the right of the centre line."""
        return self.centre_line - 1j * offset * self.directions

    def pose(self, end: int, offset: float) -> Pose:
        return Pose(self.line(offset)[end], self.directions[end])

    def lane_offset(self, lane: int) -> float:
        return (lane + 0.5) * self.profile.lane_width


def draw_streets(plan: TownPlan, rng: np.random.Generator) -> dict[Way, Street]:
    """Some streets swing to one side, but all meet their nodes head-on."""
    streets = {}
    for way, profile in plan.profiles.items():
        if way in streets:
            continue
        direction = plan.span(way) / abs(plan.span(way))
        start = plan.nodes[way[0]].position + plan.setback(way) * direction
        length = abs(plan.span(way)) - plan.setback(way) - plan.setback(way[::-1])
        swing = rng.uniform(-1, 1) * min(length / 800, 0.1) if rng.random() < 0.35 else 0.0
        share = np.linspace(0, 1, int(length / STEP) + 2)
        points = start + direction * length * (share + 1j * swing * np.sin(np.pi * share) ** 2)
        headings = direction * np.exp(1j * np.arctan(swing * np.pi * np.sin(2 * np.pi * share)))
        streets[way] = Street(profile, points, headings)
        streets[way[::-1]] = Street(profile, points[::-1], -headings[::-1])
    return streets


def curve(start: Pose, end: Pose, points: int | None = None) -> Array:
    """Evenly spaced points on a smooth path. A turn is the widest arc that fits."""
    chord, turn = end.point - start.point, abs(np.angle(end.direction / start.direction))
    first, last, handle = start.point, end.point, abs(chord) / 3
    if turn > STRAIGHT_ON:
        # From the start and from the end to the corner where their tangents cross:
        before = (chord / end.direction).imag / (start.direction / end.direction).imag
        after = (chord / start.direction).imag / (end.direction / start.direction).imag
        tangent = min(before, after)
        first += (before - tangent) * start.direction
        last -= (after - tangent) * end.direction
        handle = 4 / 3 * np.tan(turn / 4) * tangent / np.tan(turn / 2)  # a Bezier's best circle
    t = np.linspace(0, 1, 64)
    leaving = first * (1 - t) + 3 * t * (first + handle * start.direction)
    arriving = last * t + 3 * (1 - t) * (last - handle * end.direction)
    path = np.concatenate([[start.point], (1 - t) ** 2 * leaving + t**2 * arriving, [end.point]])
    along = np.concatenate([[0.0], np.cumsum(np.abs(np.diff(path)))])
    even = np.linspace(0, along[-1], points or int(along[-1] / STEP) + 2)
    return np.asarray(np.interp(even, along, path))


def corner(source: Street, target: Street, beyond: float, points: int | None = None) -> Array:
    """The line `beyond` metres outside the right kerb, from one street to the next."""
    start = source.pose(-1, source.profile.half_width + beyond)
    return curve(start, target.pose(0, target.profile.half_width + beyond), points)
