"""An agent's observation, turned back into the picture or the shapes that it stands for."""

from dataclasses import dataclass, field

import numpy as np

from hairpin.arrays import Floats, Pixels
from hairpin.config.sim.sensors import HISTORY_AT, BirdviewSettings
from hairpin.render.canvas import ACCENT, BAD, COOL, DIM, GOOD, TEXT, WELL, Canvas, box_corners
from hairpin.sim.jit import Record
from hairpin.sim.race import observation as racing
from hairpin.sim.sensors import birdview
from hairpin.sim.sensors.lidar import Lidar
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation
from hairpin.sim.traffic import observation as traffic

_PIECE_COLOURS = np.array([TEXT, (92, 102, 120), BAD], np.uint8)  # paint, lane, edge
_LIGHT_COLOURS = np.zeros((256, 3), np.uint8)
_LIGHT_COLOURS[list(birdview.LIGHT_VALUES[1:])] = GOOD, ACCENT, BAD


@dataclass(frozen=True)
class Shapes:
    """In metres ahead of the agent and to its left."""

    rays: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """[n, 2] where each ends."""
    others: Floats = field(default_factory=lambda: np.empty((0, 6)))
    """[n, 6] road users, as for `box_corners`."""
    way: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """[n, 2] points of the road ahead."""
    pieces: Floats = field(default_factory=lambda: np.empty((0, 2, 2)))
    """[n, 2, 2] the ends of pieces of road."""
    piece_colours: Pixels = field(default_factory=lambda: _PIECE_COLOURS)

    def draw(self, canvas: Canvas, origin: Floats, axes: Floats) -> None:
        """`axes` [2, 2] are a metre ahead and a metre to the left, on the canvas."""
        if len(self.pieces):
            ends = origin + self.pieces @ axes
            canvas.segments(ends[:, 0], ends[:, 1], 1.0, self.piece_colours, 0.9)
        if len(self.rays):
            ends = origin + self.rays @ axes
            canvas.segments(origin, ends, 0.8, ACCENT, 0.3)
            canvas.segments(ends - (1, 0), ends + np.array([1, 0]), 2.0, ACCENT)
        if len(self.others):
            corners = origin + box_corners(self.others) @ axes
            onward = corners[:, [1, 2, 3, 0]]
            canvas.segments(corners.reshape(-1, 2), onward.reshape(-1, 2), 1.2, COOL)
        for point in origin + self.way @ axes:
            canvas.dot(point, 1.8, GOOD)


def decode(sim: Simulator, obs: Observation, body: Record) -> Shapes | Pixels:
    """`obs` is that of one agent, whose `body` gives only its size."""
    sensor = sim.sensors[0]
    if "camera" in obs:
        return obs["camera"].copy()
    if "birdview" in obs:
        return _coloured(obs["birdview"], sim.settings.birdview, body)
    if isinstance(sensor, Lidar):
        return Shapes(rays=(sensor.directions * obs["lidar"] * sensor.range).T)
    if isinstance(sensor, racing.RaceVector):
        return _racing_vector(obs["vector"], sensor.directions, float(body["length"]))
    if "vector" in obs:
        return _traffic_vector(obs["vector"], body)
    return _points(obs["agents"], obs["roads"], sim.settings.points.range)


def _racing_vector(vector: Floats, directions: Floats, length: float) -> Shapes:
    reach = (1 - vector[racing.RAYS_AT :]) * racing.RAY_RANGE * length
    shares = vector[racing.AHEAD_AT : racing.RAYS_AT].reshape(-1, 2)
    way = shares * np.array(racing.LOOK_AHEAD)[:, None] * length
    return Shapes(rays=(directions * reach).T, way=way)


def _traffic_vector(vector: Floats, body: Record) -> Shapes:
    angles = traffic.ray_angles()
    cos, sin = np.cos(angles), np.sin(angles)
    own = 0.5 / np.maximum(np.abs(cos) / body["length"], np.abs(sin) / body["width"])
    reach = 2 / vector[-traffic.RAYS :] - 2 + own
    rows = vector[: -traffic.RAYS][-traffic.NEIGHBOURS * traffic.NEIGHBOUR_SIZE :]
    rows = rows.reshape(traffic.NEIGHBOURS, -1)
    rows = rows[rows.any(axis=1)]
    places = rows[:, :2] / (1 - np.abs(rows[:, :2])) * (10, 5)
    way = vector[traffic.ROUTE_AT :][: 2 * len(traffic.LOOK_AHEAD)].reshape(-1, 2)
    return Shapes(
        rays=np.column_stack([cos * reach, sin * reach]),
        others=np.column_stack([places, rows[:, 4:8] * (1, 1, 5, 2)]),
        way=(way * np.array(traffic.LOOK_AHEAD)[:, None])[way.any(axis=1)],
    )


def _points(agents: Floats, roads: Floats, reach: float) -> Shapes:
    agents, roads = agents[agents.any(axis=1)], roads[roads.any(axis=1)]
    middles, halves = roads[:, :2] * reach, roads[:, 2:4] * roads[:, 4:5] * 5
    return Shapes(
        others=agents[:, :6] * (reach, reach, 1, 1, 10, 5),
        pieces=np.stack([middles - halves, middles + halves], axis=1),
        piece_colours=_PIECE_COLOURS[(roads[:, 5] + 2 * roads[:, 6]).astype(int)],
    )


def _coloured(masks: Pixels, settings: BirdviewSettings, body: Record) -> Pixels:
    """The older a road user's place, the fainter. The agent, which is in no mask, is yellow."""
    image = np.full((*masks.shape[1:], 3), WELL, np.uint8)
    image[masks[birdview.ROAD] > 0] = (70, 76, 88)
    image[masks[birdview.ROUTE] > 0] = (62, 122, 92)
    image[masks[birdview.MARKINGS] > 0] = TEXT
    image[masks[birdview.MARKINGS] == birdview.BROKEN_WHITE] = DIM
    wheels, feet, stops = masks[HISTORY_AT:].reshape(3, -1, *masks.shape[1:])
    for rank, age in enumerate(np.argsort(settings.history)[::-1], start=1):
        strength = 0.35 + 0.65 * (rank / len(wheels)) ** 2
        image[stops[age] > 0] = _LIGHT_COLOURS[stops[age][stops[age] > 0]]
        image[wheels[age] > 0] = np.multiply(COOL, strength)
        image[feet[age] > 0] = np.multiply((250, 110, 210), strength)
    metres = (np.arange(settings.size) + 0.5) * settings.span / settings.size
    rows = np.abs(settings.span - settings.behind - metres) < body["length"] / 2
    image[np.ix_(rows, np.abs(metres - settings.span / 2) < body["width"] / 2)] = ACCENT
    return image
