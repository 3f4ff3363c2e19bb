"""Approximations of the Donkey simulator's scenes, named `donkey:NAME` wherever a map is.

They are laid out as Unity lays out its own, in world units, and shrunk to the real car's scale.
The lane's centre is the path from which `cte` is measured, one point for each of its nodes.
"""

import dataclasses
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from hairpin.arrays import Floats
from hairpin.config.maps import DONKEY_SCENE
from hairpin.errors import InputError, suggest
from hairpin.maps.scene import Lane, MarkingKind, Scene
from hairpin.maps.track import build_track

UNITS_PER_METRE = 8.0
COPIES = ("generated_track", "generated_road", "mini_monaco", "waveshare")
"""These follow Unity's own paths, or its way of drawing them."""
ROAD_STYLES = ((7, 3), (18, 6), (16, 4), (16, 4), (16.5, 7.5))  # widths left and right of the path
_ROAD_NODES, _SPAN, _SHARPEST_TURN = 1000, 2.0, 12.0
_LOOK_AHEAD, _KEEP_CLEAR = 100.0, 90.0
# Fences stand in for trees and the end of the world, beyond the default `max_cte` of 8.
_OPEN_VERGE = 10.0

# A leg is a number of nodes, and the degrees that the path turns right at each of them.
_GENERATED_TRACK = (
    *((11, 0), (9, 15.5), (10, 0), (7, 10), (2, 0), (15, -5), (5, 0)),
    *((9, 15), (10, 0), (8, 11), (10, 0), (1, 3), (11, 0)),
)
_MINI_MONACO = (
    *((23, 0.3), (5, 1.5), (9, 14.3), (18, 0.5), (6, -2.5), (11, -15), (4, -0.9), (5, -2.1)),
    *((45, 4.6), (8, 2.1), (20, -0.6), (10, 2.1), (5, 5.2), (7, 14.7), (7, -0.5), (6, -9.8)),
    *((13, -5.7), (5, 0.5), (7, 10.7), (13, 2.9), (5, 10.6), (16, 0.6)),
)
_WAVESHARE = ((2, 0), (9, -20), (3, 0), (9, -20), (1, 0))
# These are only of the same kind as Unity's scenes. Each has the road's half width, its verge, and
# legs that are repeated until they have turned a full circle, which closes the loop.
_LOOKALIKES: dict[str, tuple[float, float, tuple[tuple[int, float], ...]]] = {
    "warehouse": (5, 4, ((8, 0), (4, 8), (8, -8), (4, 8), (4, 0), (9, -10), (8, 0), (9, -10))),
    "sparkfun_avc": (8, 1, ((40, 0), (10, 9), (16, 0), (10, 9))),
    "mountain_track": (5, 4, ((14, 0), (20, 6), (6, 0), (12, -7.5), (4, 0), (15, 6))),
    "roboracingleague_1": (4, 2, ((22, 0), (15, -12), (3, 0), (9, 10), (3, 0), (9, -10))),
    "warren": (4, 4, ((12, 0), (10, -12), (4, 0), (6, 10), (2, 0), (10, -12))),
    "thunderhill": (6, 4, ((50, 0), (20, -5), (12, 0), (15, 4), (8, 0), (14, -10))),
    "circuit_launch": (4, 2, ((6, 0), (15, 12), (3, 0), (6, -10))),
}
SCENE_NAMES = (*COPIES, *_LOOKALIKES)


def named_scene(path: str) -> Scene:
    """Return the scene for `donkey:NAME`, or for `donkey:generated_road:SEED`."""
    match = DONKEY_SCENE.fullmatch(path)
    name, seed = match.groups() if match else (path, None)
    if name not in SCENE_NAMES:
        raise InputError(f"{path}: there is no such scene. {suggest(name, SCENE_NAMES)}")
    if seed and name != "generated_road":
        raise InputError(f"{path}: {name} is one fixed loop. Only generated_road takes a seed.")
    return random_road(int(seed)).replace(name=f"{name}-{seed}") if seed else donkey_scene(name)


@cache
def donkey_scene(name: str) -> Scene:
    match name:
        case "generated_track":
            nodes = _lay_nodes((49.69, 49.95), 0, _turns(_GENERATED_TRACK), _SPAN)
            return _build_scene(name, nodes, left=7, right=3, verge=_OPEN_VERGE)
        case "mini_monaco":
            nodes = _lay_nodes((11.2, -65.2), 224, _turns(_MINI_MONACO), _SPAN)
            return _build_scene(name, nodes, left=5, right=5, verge=1)
        case "waveshare":
            nodes = _lay_nodes((0, -7.7), 90, _turns(_WAVESHARE), 2.78)
            return _build_scene(name, nodes, left=2.4, right=2, verge=_OPEN_VERGE)
        case "generated_road":
            return random_road(0)
    half_width, verge, legs = _LOOKALIKES[name]
    turns = _turns(legs)
    nodes = _lay_nodes((0, 0), 0, np.tile(turns, round(360 / abs(turns.sum()))), _SPAN)
    return _build_scene(name, nodes, half_width, half_width, verge)


def random_road(seed: int, turn_increment: float = 1.0, style: int = 0) -> Scene:
    """Generate an open road whose turn changes by up to `turn_increment` degrees at each node.

    Unity has another random generator, so a seed gives a different road there.
    """
    rng, (left, right) = np.random.default_rng(seed), ROAD_STYLES[style]
    while True:
        nodes = _draw_road(rng, turn_increment)
        close = KDTree(nodes).query_pairs(2 * _OPEN_VERGE, output_type="ndarray")
        if (np.diff(close) * _SPAN < _LOOK_AHEAD).all():  # it never comes back to itself
            return _build_scene("generated_road", nodes, left, right, _OPEN_VERGE, closed=False)


def _draw_road(rng: np.random.Generator, turn_increment: float) -> Floats:
    nodes = np.zeros(_ROAD_NODES, complex)
    direction, rate = 1j, 0.0
    for index in range(1, _ROAD_NODES):
        here = nodes[index - 1]
        rate += rng.uniform(-1, 1) * turn_increment
        rate = min(max(rate, -_SHARPEST_TURN), _SHARPEST_TURN)
        direction *= np.exp(-1j * np.radians(rate))
        if np.abs(nodes[:index] - here - _LOOK_AHEAD * direction).min() < _KEEP_CLEAR:
            rate *= -0.5
            direction *= np.exp(-1j * np.radians(rate))
        nodes[index] = here + _SPAN * direction
    return np.column_stack([nodes.real, nodes.imag])


def _turns(legs: tuple[tuple[int, float], ...]) -> Floats:
    return np.concatenate([np.full(count, degrees, float) for count, degrees in legs])


def _lay_nodes(start: tuple[float, float], yaw: float, turns: Floats, span: float) -> Floats:
    """Return [n, 2] nodes, turning at each one and then going on by `span`."""
    yaws = np.radians(yaw + turns[:-1].cumsum())
    steps = span * np.column_stack([np.sin(yaws), np.cos(yaws)])
    return np.vstack([start, steps]).cumsum(axis=0)


def _build_scene(
    name: str, nodes: Floats, left: float, right: float, verge: float, *, closed: bool = True
) -> Scene:
    """Build a road as Unity has it, with a solid yellow line and no kerbs."""
    metres = np.full(len(nodes), 1 / UNITS_PER_METRE)
    lane = Lane(nodes / UNITS_PER_METRE, left * metres, right * metres, 0 * metres, closed)
    scene = build_track(name, "donkey", lane, verge=verge / UNITS_PER_METRE)
    solid = {MarkingKind.BROKEN_YELLOW: MarkingKind.SOLID_YELLOW}
    markings = tuple(
        dataclasses.replace(marking, kind=solid.get(marking.kind, marking.kind))
        for marking in scene.markings
        if marking.kind != MarkingKind.KERB
    )
    return scene.replace(markings=markings)
