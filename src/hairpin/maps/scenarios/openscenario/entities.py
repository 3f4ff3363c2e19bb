"""The entities of an OpenSCENARIO file: who they are, and where and how fast they start."""

import math
from collections import defaultdict

from hairpin.config.scenario.places import EGO
from hairpin.errors import suggest
from hairpin.maps.scenarios.openscenario.document import Node
from hairpin.maps.scenarios.openscenario.positions import Keys, Positions
from hairpin.maps.scenarios.openscenario.roads import Spot

_WAYS = ("AssignRouteAction", "AcquirePositionAction", "FollowTrajectoryAction")
_CATEGORIES = ("LongitudinalAction", "LateralAction", "RoutingAction", "ControllerAction")


def open_action(private: Node) -> Node:
    """Return the action that a <PrivateAction> holds, from within any element of its category."""
    action = private.child()
    return action.child() if action.tag in _CATEGORIES else action


class Entities:
    """An entity's own keys say all that <Init> does at once. The rest of it is left in `later`."""

    def __init__(self, root: Node, positions: Positions, ego: str) -> None:
        self.positions, entities = positions, root.child("Entities")
        self._objects = {each.text("name"): each for each in entities.all("ScenarioObject")}
        alike = [name for name in self._objects if name.casefold() == ego.casefold()]
        if not alike:
            hint = suggest(ego, self._objects) if self._objects else ""
            raise entities.error(f"has no '{ego}' to drive. Name another with --maps.ego. {hint}")
        driven = ego if ego in alike else alike[0]
        self._names: dict[str, str] = {}
        for name in sorted(self._objects, key=lambda name: name != driven):
            own = EGO if name == driven else name.replace(".", "_")[:90] or "_"
            while own in self._names.values():
                own += "_"
            self._names[name] = own
        self.keys = {self._names[k]: self._body(x, k == driven) for k, x in self._objects.items()}

        self.later: list[tuple[str, Node]] = []
        self._first: dict[str, dict[str, Node]] = defaultdict(dict)
        for private in root.all("Storyboard/Init/Actions/Private"):
            for action in map(open_action, private.all("PrivateAction")):
                self._sort(self.named(private), action)
        self._starts: dict[str, Spot | None] = {}
        self._speeds: dict[str, float | None] = {}
        for name, keys in self.keys.items():
            keys |= self._place(name) | {"speed": self._speed(name)}

    def named(self, node: Node) -> str:
        """Return the actor that an element's `entityRef` names."""
        if (name := node.text("entityRef")) not in self._names:
            raise node.error(f"names no entity: '{name[:60]}'. {suggest(name, self._names)}")
        return self._names[name]

    def start_of(self, node: Node) -> Spot:
        return self.start(self.named(node))

    def start(self, name: str) -> Spot:
        if name not in self._starts:
            self._starts[name], first = None, self._first[name]
            way = first.get("way")
            if "teleport" in first:
                spot = self.positions.spot(first["teleport"].child("Position"), self.start_of)
            elif way and way.tag == "FollowTrajectoryAction":
                (x, y, *_), (next_x, next_y, *_) = self._trajectory(way)["path"][:2]
                spot = self.positions.roads.locate(x, y, math.atan2(next_y - y, next_x - x))
            else:
                raise self._object(name).error("has no <TeleportAction> in <Init>")
            self._starts[name] = spot
        if (start := self._starts[name]) is None:
            raise self._object(name).error("is placed relative to itself")
        return start

    def _object(self, name: str) -> Node:
        return next(self._objects[given] for given, own in self._names.items() if own == name)

    def _body(self, entity: Node, is_ego: bool) -> Keys:
        body = entity.child().resolve()
        if body.tag not in ("Vehicle", "Pedestrian", "MiscObject"):
            raise body.unsupported()
        for trailer in body.all("Trailer"):
            reference = trailer.find("TrailerRef")
            if reference is None or reference.text("entityRef"):
                raise trailer.unsupported(f"(for {entity.text('name')}): vehicles are one box")
        for controller in entity.all("ObjectController") if is_ego else ():
            controller.skip()  # the policy takes its place
        centre, size = body.child("BoundingBox/Center"), body.child("BoundingBox/Dimensions")
        if abs(centre.number("y")) > 0.05:
            raise centre.unsupported("to one side of the reference point")
        keys: Keys = {name: max(size.number(name), 0.05) for name in ("length", "width", "height")}
        is_cyclist = body.text("vehicleCategory", "") == "bicycle"
        kind = "pedestrian" if body.tag == "Pedestrian" else "cyclist" if is_cyclist else "vehicle"
        if is_ego and body.tag != "Vehicle":
            raise body.error("cannot be driven by the policy, which needs a <Vehicle>")
        return keys | {"centre": centre.number("x")} | ({} if is_ego else {"kind": kind})

    def _sort(self, name: str, action: Node) -> None:
        if action.tag == "TeleportAction" or action.tag in _WAYS:
            self._first[name]["way" if action.tag in _WAYS else "teleport"] = action
            return
        if action.tag == "SpeedAction" and _is_instant(action.child("SpeedActionDynamics")):
            self._first[name]["speed"] = target = action.child("SpeedActionTarget/*")
            if not target.flag("continuous"):
                return
        self.later.append((name, action))

    def _trajectory(self, action: Node) -> Keys:
        keys = self.positions.trajectory(action, self.start_of)
        if len(keys["path"]) < 2:
            raise action.error("needs at least two vertices")
        return keys

    def _place(self, name: str) -> Keys:
        start, way = self.start(name), self._first[name].get("way")
        if way is None:
            return self.positions.place(start)
        if way.tag == "FollowTrajectoryAction":
            keys = self._trajectory(way)
            return {"path": keys["path"]} if name == EGO else keys
        if way.tag == "AssignRouteAction":
            waypoints = self.positions.waypoints(way.child(), self.start_of)
        else:
            waypoints = [self.positions.spot(way.child("Position"), self.start_of).point]
        return self.positions.place_on_route(way, start, waypoints)

    def _speed(self, name: str) -> float:
        if (target := self._first[name].get("speed")) is None:
            return 0.0
        if name not in self._speeds:
            self._speeds[name], value = None, target.number("value")
            if target.tag == "RelativeTargetSpeed":
                its = self._speed(self.named(target))
                value = target.word(
                    "speedTargetValueType", {"delta": its + value, "factor": its * value}
                )
            self._speeds[name] = value
        if (speed := self._speeds[name]) is None:
            raise target.error("makes a speed relative to itself")
        return speed


def _is_instant(dynamics: Node) -> bool:
    is_rate = dynamics.text("dynamicsDimension", "time") == "rate"
    return dynamics.text("dynamicsShape") == "step" or not (is_rate or dynamics.number("value"))
