"""What the page is sent: each place once, and then frames. Lengths are as `Frame` places them."""

import base64
import io
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

from hairpin.arrays import Array, Ints
from hairpin.maps.geometry import stations
from hairpin.maps.scene import Scene
from hairpin.render.map_layers import STOP_LINE_COLOURS, box_outlines, map_layers
from hairpin.report.episodes import Frame
from hairpin.report.live.moments import find_road
from hairpin.report.live.session import Session
from hairpin.sharing import redact_text
from hairpin.sim.sensors.base import Shapes
from hairpin.sim.traffic.state import FOLLOW_LOG

_TILE_LENGTHS = 12  # of a car, across a tile of the map
_ROUTE_LENGTHS, _ROUTE_POINTS = 14, 28  # of the route ahead; its length is in those of the car


class Messages:
    """Describes a session for as long as it keeps its present world."""

    def __init__(self, session: Session) -> None:
        self.session, self.world = session, session.world
        points = np.vstack([lane.centre for lane in self.world.view.scene.lanes])
        low, high = points.min(axis=0), points.max(axis=0)
        self._frame = Frame((low + high) / 2, 1.1 * max((high - low).max(), 2))

    def describe_place(self) -> dict[str, Any]:
        session, view, settings = self.session, self.world.view, self.world.sim.settings
        is_race = settings.task == "race"
        reach = 20 * settings.car.length if is_race else 40.0
        return {
            "type": "place",
            "places": session.sources.places,
            "index": session.place,
            "isRace": is_race,
            "side": round(100 * self._frame.span),
            "roads": _cut_into_tiles(view.scene, self._frame, _TILE_LENGTHS * settings.car.length),
            "stops": self._frame.place(view.stop_lines().ends).tolist(),
            "stopColours": STOP_LINE_COLOURS,
            "stepSeconds": settings.step_seconds,
            "sensor": settings.sensor,
            "reach": 100 * (settings.points.range if settings.sensor == "points" else reach),
            "terms": session.style.meanings if session.style else {},
            "canSave": not is_race and find_road(self.world.entry) is not None,
        }

    def describe_frame(self) -> dict[str, Any]:
        session, world, agent = self.session, self.world, self.session.agent
        users, events = (shown := world.ending or world.now).users, shown.events
        degrees = -np.degrees(users.headings).round(2)
        columns = self._frame.place(users.positions), degrees, (100 * users.sizes).round()
        bodies = np.column_stack([*columns, users.kinds, users.controlled]).round(2).tolist()
        frame = {
            "type": "frame",
            "episode": session.episode,
            "step": world.now.step + bool(world.ending),
            "first": world.history[0].step,
            "last": world.history[-1].step,
            "paused": session.is_paused,
            "timeScale": session.speed,
            "policy": redact_text(world.policy.name),
            "agent": agent,
            "bodies": [x if users.present[index] else None for index, x in enumerate(bodies)],
            "speed": float(users.speeds[agent]),
            "holder": session.wheel and session.wheel.holder,
            "own": session.wheel and session.wheel.controls.tolist(),
            "events": [list(event) for event in events],
            "ending": world.ending and [world.ending.text, world.ending.is_fault],
            "shares": session.style.shares if session.style else {},
            "records": session.tub and session.tub.written,
            "notice": session.notice,
        }
        # After an ending, the simulator already shows another episode.
        return frame if world.ending else frame | self._describe_outlook(users.sizes[agent])

    def _describe_outlook(self, size: Array) -> dict[str, Any]:
        world, agent, place = self.world, self.session.agent, self._frame.place
        obs = {key: rows[agent] for key, rows in world.observed.obs.items()}
        goal, value = world.view.goal(agent), world.decision.value
        route = world.view.route(agent, _ROUTE_LENGTHS * size[0], _ROUTE_POINTS) if goal else ()
        return {
            "lights": world.view.stop_lines().states.tolist(),
            "goal": goal and [*place(goal.position).tolist(), round(100 * goal.radius)],
            "route": place(np.reshape(route, (-1, 2))).tolist(),
            "seen": _describe_picture(world.sim.sensors[0].picture(obs, *size.tolist())),
            "action": self._as_controls(world.decision.action[agent]),
            "value": None if value is None else float(value[agent]),
        }

    def _as_controls(self, action: Array) -> list[float] | None:
        """Return steering and throttle, or None for an agent that is moved along its log."""
        settings = self.world.sim.settings
        if settings.task == "traffic" and (levels := settings.traffic.discrete):
            throttle, steering = divmod(int(action), levels[0])
            return [2 * steering / (levels[0] - 1) - 1, 2 * throttle / (levels[1] - 1) - 1]
        return None if np.all(action == FOLLOW_LOG) else list(action.clip(-1, 1).tolist())


def _cut_into_tiles(scene: Scene, frame: Frame, size: float) -> list[tuple[str, str]]:
    """Return CSS classes and path data, lowest first, in pieces about `size` metres across.

    A browser skips the pieces that are out of view, but would work out every dash of a whole map.
    """
    tiles = defaultdict(list)
    for layer in map_layers(scene):
        for line in layer.lines:
            cuts = np.flatnonzero(np.diff(stations(line) // size)).tolist() if layer.width else []
            for first, last in pairwise(np.union1d(cuts, [0, len(line) - 1]).astype(int)):
                piece = line[first : last + 1]
                tiles[layer.name, *piece.mean(axis=0) // size].append(piece)
    order = [*dict.fromkeys(name for name, *_ in tiles)]
    ranked = sorted(tiles, key=lambda tile: order.index(tile[0]))
    return [(tile[0], frame.path(tiles[tile])) for tile in ranked]


def _describe_picture(picture: Shapes | Array) -> dict[str, Any]:
    """Give an image as a data URL, or shapes as path data by CSS class, with ahead pointing up."""
    if not isinstance(picture, Shapes):
        Image.fromarray(picture).save(content := io.BytesIO(), "PNG", compress_level=1)
        return {"image": f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"}
    centres, directions, sizes = np.hsplit(picture.others, 3)
    lines = {
        name: picture.segments[picture.segment_kinds == kind]
        for kind, name in enumerate(("markings", "lanes", "edges"))
    }
    lines["rays"] = np.stack([0 * picture.rays, picture.rays], axis=1)
    lines["others"] = box_outlines(centres, np.arctan2(*directions.T[::-1]), sizes)
    lines["way"] = np.stack([picture.route] * 2, axis=1)
    placed = {name: np.rint(-100 * each[..., ::-1]).astype(int) for name, each in lines.items()}
    return {"shapes": {name: _path_data(each) for name, each in placed.items()}}


def _path_data(lines: Ints) -> str:
    return "".join("M" + " ".join(map(str, line.ravel().tolist())) for line in lines)
