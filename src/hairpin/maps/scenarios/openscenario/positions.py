"""OpenSCENARIO's positions, routes and trajectories, as spots and ways."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.scenario.places import MOST_POINTS, Way
from hairpin.errors import InputError, prefix_errors
from hairpin.maps.geometry import interpolate, project_on_line, simplify, stations
from hairpin.maps.scenarios.openscenario.document import Node
from hairpin.maps.scenarios.openscenario.roads import Roads, Spot, straight_on
from hairpin.maps.scenarios.stage import Stage

Keys = dict[str, Any]
"""These are the keys of one table of a scenario."""
StartOf = Callable[[Node], Spot]
"""This gives the spot of the entity that a relative position names."""

_ALONG_THE_LANE = 0.35  # rad, beyond which an actor goes straight on rather than along its lane
_ON_THE_ROUTE, _LEAD_IN = 2.0, 5.0  # metres
_CLOTHOID_STEP = 0.25  # metres


class Positions:
    def __init__(self, roads: Roads, stage: Stage, minor_version: int) -> None:
        self.roads, self._stage = roads, stage
        self._usual_orientation = "relative" if minor_version >= 3 else "absolute"

    def spot(self, position: Node, start_of: StartOf | None = None) -> Spot:
        """Read a <Position>. One that is relative to an entity needs `start_of`."""
        node = position.child()
        if node.tag == "WorldPosition":
            z = node.number("z", 0.0) or None
            return self.roads.locate(node.number("x"), node.number("y"), node.number("h", 0.0), z)
        if node.tag == "RoutePosition":
            spot = self._on_route(node)
        elif node.tag == "RoadPosition":
            place = node.text("roadId"), node.number("s"), node.number("t")
            with prefix_errors(node.where):
                spot = self.roads.at(*place)
            # Unlike a lane's, a road's own direction is that of its reference line.
            spot = spot._replace(heading=spot.heading + math.pi * (not self.roads.is_forward(spot)))
        elif node.tag == "LanePosition":
            lane = node.text("roadId"), node.integer("laneId"), node.number("s")
            spot = self._in_lane(node, *lane, node.number("offset", 0.0))
        elif not node.tag.startswith("Relative"):
            raise node.unsupported()
        elif start_of is None:
            raise node.unsupported("here, where it would move with its entity")
        else:
            spot = self._beside(node, start_of(node))
        if (orientation := node.find("Orientation")) is None:
            return spot
        kinds = {"relative": spot.heading, "absolute": 0.0}
        base = orientation.word("type", kinds, self._usual_orientation)
        return spot._replace(heading=base + orientation.number("h", 0.0))

    def _in_lane(self, node: Node, road: str, lane: int, s: float, offset: float) -> Spot:
        with prefix_errors(node.where):
            return self.roads.in_lane(road, lane, s, offset)

    def _beside(self, node: Node, its: Spot) -> Spot:
        if node.tag in ("RelativeWorldPosition", "RelativeObjectPosition"):
            turn = its.heading if node.tag == "RelativeObjectPosition" else 0.0
            shift = complex(node.number("dx"), node.number("dy")) * cmath.exp(1j * turn)
            return self.roads.locate(its.x + shift.real, its.y + shift.imag, its.heading, its.z)
        lane = self.roads.lane_at(its.road, its.s, its.t) if its.road else None
        if its.road is None or lane is None:
            raise node.error("is relative to an entity that is on no lane")
        if node.tag == "RelativeRoadPosition":
            place = its.road, its.s + node.number("ds"), its.t + node.number("dt")
            with prefix_errors(node.where):
                return self.roads.at(*place)
        if node.tag != "RelativeLanePosition":
            raise node.unsupported()
        if node.has("dsLane"):
            is_forward = self.roads.is_forward(its) == ((metres := node.number("dsLane")) >= 0)
            there = self._along(
                self.roads.follow(its.road, lane.id, its.s, is_forward), abs(metres)
            )
            if there.road != its.road:
                raise node.unsupported("where it leads to another road")
            s = there.s
        else:
            s = its.s + node.number("ds")
        other = lane.id + node.integer("dLane")
        other += int(math.copysign(other * lane.id <= 0, -lane.id))  # lane 0 has no width
        return self._in_lane(node, its.road, other, s, node.number("offset", 0.0))

    def _on_route(self, node: Node) -> Spot:
        waypoints = self.waypoints(node.child("RouteRef/*"))
        line, place = self._plan(node, waypoints), node.child("InRoutePosition/*")
        if place.tag == "FromCurrentEntity":
            raise place.unsupported()
        metres = project_on_line(np.array(waypoints[0][:2]), line[:, :2])[0] + place.number("pathS")
        spot = self._along(line, metres)
        if spot.road is None or metres > stations(line[:, :2])[-1]:
            raise place.error("lies beyond its route")
        if place.tag == "FromRoadCoordinates":
            return self.roads.at(spot.road, spot.s, place.number("t"))._replace(
                heading=spot.heading
            )
        lane, offset = place.integer("laneId"), place.number("laneOffset", 0.0)
        return self._in_lane(place, spot.road, lane, spot.s, offset)

    def _along(self, line: Floats, metres: float) -> Spot:
        at = np.array([metres - 0.01, metres, metres + 0.01])
        before, (x, y, z), after = interpolate(at, stations(line[:, :2]), line)
        return self.roads.locate(x, y, math.atan2(*(after - before)[1::-1]), z)

    def waypoints(self, route: Node, start_of: StartOf | None = None) -> list[list[float]]:
        route = route.resolve()
        if route.flag("closed"):
            raise route.unsupported("when it is closed")
        return [self.spot(each, start_of).point for each in route.all("Waypoint/Position")]

    def _plan(self, node: Node, waypoints: list[list[float]]) -> Floats:
        """Return the [n, 3] line along the lanes, from a little before the first waypoint."""
        if len(waypoints) < 2:
            raise node.error("needs at least two waypoints")
        with prefix_errors(node.where):
            route = self._stage.lay_out(
                Way.model_construct(route=tuple(map(tuple, waypoints)))
            ).route
        line = np.column_stack([route.points, route.elevation])
        backwards = (line[0] - line[1]) / np.linalg.norm(line[0, :2] - line[1, :2])
        return np.vstack([line[0] + _LEAD_IN * backwards, line])

    def place(self, spot: Spot) -> Keys:
        """Put an actor at a spot, on the way that it takes by default."""
        lane = self.roads.lane_at(spot.road, spot.s, spot.t) if spot.road else None
        if spot.road and lane:
            line = self.roads.follow(spot.road, lane.id, spot.s, self.roads.is_forward(spot))
            keys = _on_line(spot, line, self.roads.at(spot.road, spot.s, spot.t).heading)
            if abs(keys["heading"]) < _ALONG_THE_LANE:
                return keys
        return {"path": straight_on(spot).tolist()}

    def place_on_route(self, node: Node, spot: Spot, waypoints: list[list[float]]) -> Keys:
        point = np.array([spot.x, spot.y])
        line = self._plan(node, waypoints) if len(waypoints) > 1 else None
        if line is None or project_on_line(point, line[:, :2])[1] > _ON_THE_ROUTE:
            line = self._plan(node, [spot.point, *waypoints])
        along, metres = stations(line[:, :2]), project_on_line(point, line[:, :2])[0]
        line = np.vstack([interpolate(np.array([metres]), along, line), line[along > metres + 0.1]])
        if len(line) < 2:
            raise node.error("ends where its entity starts")
        heading = math.atan2(*(line[1] - line[0])[1::-1])
        return _on_line(spot, line[simplify(line, 0.01)], heading)

    def lane_path(self, node: Node, start: Spot, lane_id: int) -> list[list[float]]:
        """Return the centre of a lane on the roads that an entity takes from `start`."""
        own = self.roads.lane_at(start.road, start.s, start.t) if start.road else None
        if start.road is None or own is None:
            raise node.error("is for an entity that starts on no lane")
        passed = self.roads.lanes_from(start.road, own.id, start.s, self.roads.is_forward(start))

        having = [x for x in passed if lane_id in self.roads.section_of(x[0]).lanes]
        if not having:
            raise node.error(f"names lane {lane_id}, which is on no road that its entity takes")
        key, forward = having[0]
        section = self.roads.section_of(key)
        s = section.s[0] + 1e-3 if forward else section.s[-1] - 1e-3
        places = {(x.road, x.section) for x, _ in having}
        for later, _ in self.roads.lanes_from(key.road, lane_id, s, forward):
            if later.lane != lane_id and (later.road, later.section) in places:
                raise node.unsupported(f"where lane {lane_id} is another lane further on")
        return list(self.roads.follow(key.road, lane_id, s, forward).tolist())

    def trajectory(self, action: Node, start_of: StartOf | None) -> Keys:
        """Read a <FollowTrajectoryAction> as a way."""
        given = action.find("TrajectoryRef/*") or action.find("CatalogReference")
        trajectory = (given or action.child("Trajectory")).resolve()
        if trajectory.flag("closed"):
            raise trajectory.unsupported("when it is closed")
        if action.number("initialDistanceOffset", 0.0):
            raise action.unsupported("with an initialDistanceOffset")
        action.find("TrajectoryFollowingMode")  # either mode follows the line itself
        shape, timing = trajectory.child("Shape/*"), action.child("TimeReference/*")
        is_timed = timing.tag == "Timing"
        if shape.tag == "Polyline":
            vertices = list(shape.all("Vertex"))
            path = [self.spot(each.child("Position"), start_of).point for each in vertices]
            times = np.array([each.number("time") for each in vertices if is_timed])
        elif shape.tag == "Clothoid":
            path = _clothoid(shape, self.spot(shape.child("Position"), start_of))
            ends = [shape.number(name) if is_timed else 0.0 for name in ("startTime", "stopTime")]
            times = np.linspace(ends[0], ends[1], len(path))
        else:
            raise shape.unsupported()
        if not is_timed:
            return {"path": path}
        clock = timing.word("domainAbsoluteRelative", {"absolute": "scenario", "relative": "event"})
        times = times * timing.number("scale", 1.0) + timing.number("offset", 0.0)
        return {"path": path, "times": times.tolist(), "clock": clock}


def _on_line(spot: Spot, line: Floats, direction: float) -> Keys:
    """Place a spot beside the start of a line, which leaves in `direction` or against it."""
    if math.cos(direction - math.atan2(*(line[1] - line[0])[1::-1])) < 0:
        direction += math.pi
    left = (complex(spot.x - line[0, 0], spot.y - line[0, 1]) / cmath.exp(1j * direction)).imag
    turn = math.remainder(spot.heading - direction, math.tau)
    return {"path": line.tolist(), "offset": round(left, 4), "heading": round(turn, 4)}


def _clothoid(shape: Node, start: Spot) -> list[list[float]]:
    length = shape.number("length")
    if not 0 < length < _CLOTHOID_STEP * (MOST_POINTS - 2):
        raise InputError(f"{shape.where} should be up to 5 km long, not {length:g} m")
    growth = shape.number("curvaturePrime", shape.number("curvatureDot", 0.0))
    cuts = np.linspace(0, length, int(length / _CLOTHOID_STEP) + 2)
    middles = (cuts[:-1] + cuts[1:]) / 2
    headings = start.heading + middles * (shape.number("curvature") + growth * middles / 2)
    points = complex(start.x, start.y) + np.append(0, np.cumsum(cuts[1] * np.exp(1j * headings)))
    return [[point.real, point.imag] for point in points.tolist()]
