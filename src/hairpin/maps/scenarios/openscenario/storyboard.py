"""OpenSCENARIO's storyboard and its actions, as a tree of events."""

import math
from collections import defaultdict

from hairpin.config.base import validate
from hairpin.config.scenario.events import Event
from hairpin.config.scenario.places import EGO
from hairpin.errors import prefix_errors
from hairpin.maps.scenarios.openscenario.document import Node
from hairpin.maps.scenarios.openscenario.entities import Entities, open_action
from hairpin.maps.scenarios.openscenario.positions import Keys
from hairpin.maps.scenarios.openscenario.triggers import Triggers

_PARTS = {"Story": "Act", "Act": "ManeuverGroup", "ManeuverGroup": "Maneuver", "Maneuver": "Event"}
_PARTS |= {"Event": "Action"}
_PRIORITIES = {"overwrite": "override", "override": "override", "skip": "skip"}
_PRIORITIES |= {"parallel": "parallel"}
_SHAPES = {name: name for name in ("step", "linear", "cubic", "sinusoidal")}
_DIMENSIONS = {"time": "seconds", "distance": "metres", "rate": "rate"}
_DRIVING = {"SpeedAction", "SpeedProfileAction", "LongitudinalDistanceAction", "LaneChangeAction"}
_DRIVING |= {"LaneOffsetAction", "LateralDistanceAction"}
_CONTROL = {"ActivateControllerAction", "AssignControllerAction", "OverrideControllerValueAction"}
_LIMITS = ("maxAcceleration", "maxDeceleration", "maxSpeed")
_UNLIMITED, _MOST_REPEATS = 1000.0, 10**6


class Storyboard:
    def __init__(self, root: Node, entities: Entities) -> None:
        self._entities, self._positions = entities, entities.positions
        self.triggers, self.notices = Triggers(entities), []
        self._elements: dict[str, list[tuple[str, Keys]]] = defaultdict(list)
        self._left_to_policy: list[str] = []
        board = root.child("Storyboard")
        self.events = [self._private(action, name) for name, action in entities.later]
        self.events += [self._global(each) for each in board.all("Init/Actions/GlobalAction/*")]
        self.events += [self._element(story, [], "") for story in board.all("Story")]
        self.until = self.triggers.read(board.find("StopTrigger"))
        for node, condition in self.triggers.references:
            condition["event"] = self._name_of(node)
        if self._left_to_policy:
            actions = ", ".join(self._left_to_policy[:5])
            self.notices.append(f"The policy drives the ego, in place of {actions}.")

    def _element(self, node: Node, actors: list[str], scope: str) -> Keys:
        scope = f"{scope}::{node.element.get('name', '')}"
        keys: Keys = {}
        self._elements[node.tag.casefold()].append((scope, keys))
        if node.tag == "Action":
            if (private := node.find("PrivateAction")) is None:
                keys["events"] = [
                    self._global(node.child("*/*") if node.find("GlobalAction") else node.child())
                ]
            else:
                keys["events"] = [self._private(open_action(private), name) for name in actors]
                if not actors:
                    raise node.error("has no actor")
            return keys
        if node.tag == "ManeuverGroup":
            if (cast := node.child("Actors")).flag("selectTriggeringEntities"):
                raise cast.unsupported("with selectTriggeringEntities")
            actors = [self._entities.named(each) for each in cast.all("EntityRef")]
        parts = [*node.all("CatalogReference"), *node.all(_PARTS[node.tag])]
        for part in (parts := [each.resolve() for each in parts]):
            if part.tag != _PARTS[node.tag]:
                raise part.error(f"cannot be part of a <{node.tag}>")
        keys["when"] = self.triggers.read(node.find("StartTrigger"))
        keys["until"] = self.triggers.read(node.find("StopTrigger"))
        keys["repeats"] = min(max(node.integer("maximumExecutionCount", 1), 1), _MOST_REPEATS)
        keys["priority"] = node.word("priority", _PRIORITIES, "parallel")
        keys["events"] = [self._element(part, actors, scope) for part in parts]
        return keys

    def _name_of(self, node: Node) -> str:
        """Name the element that a condition refers to, by as much of its scope as it gives."""
        kind, name = (
            node.text("storyboardElementType").casefold(),
            node.text("storyboardElementRef"),
        )
        found = [each for each in self._elements[kind] if each[0].endswith(f"::{name}")]
        if len(found) != 1:
            raise node.error(f"should name one {kind}, and {len(found)} are called '{name[:60]}'")
        scope, keys = found[0]
        return str(keys.setdefault("name", f"{kind} {scope[2:]}"))

    def _global(self, action: Node) -> Keys:
        if action.tag == "EntityAction" and action.find("DeleteEntityAction"):
            if (name := self._entities.named(action)) == EGO:
                raise action.unsupported("for the entity that the policy drives")
            return {"actor": name, "remove": True}
        if action.tag == "EnvironmentAction":
            environment = action.child().resolve()
            road = environment.find("RoadCondition")
            if road and road.number("frictionScaleFactor", 1.0) != 1:
                raise road.unsupported("with other friction than 1")
            environment.skip()
            self.notices.append(f"{action.where} is left out, as there is no weather or night.")
        elif action.tag == "SetMonitorAction":
            action.skip()
        else:
            raise (action.child() if action.tag == "EntityAction" else action).unsupported()
        return {}

    def _private(self, action: Node, actor: str) -> Keys:
        if action.tag == "AppearanceAction" or (actor == EGO and action.tag in _CONTROL | _DRIVING):
            action.skip()
            self._left_to_policy += [action.where] * (action.tag in _DRIVING)
            return {}
        if actor == EGO:
            raise action.unsupported("for the entity that the policy drives, once it has started")
        read = {
            "SpeedAction": self._speed,
            "LongitudinalDistanceAction": self._distance,
            "LaneChangeAction": self._lane_change,
            "LaneOffsetAction": self._lane_offset,
            "TeleportAction": self._teleport,
            "AssignRouteAction": self._route,
            "FollowTrajectoryAction": self._trajectory,
        }.get(action.tag)
        if read is None:
            raise action.unsupported()
        keys = read(action, actor) | {"actor": actor}
        with prefix_errors(action.where):
            validate(Event, keys)
        return keys

    def _speed(self, action: Node, _: str) -> Keys:
        keys = _dynamics(action.child("SpeedActionDynamics"))
        target = action.child("SpeedActionTarget/*")
        value = target.number("value")
        if target.tag == "AbsoluteTargetSpeed":
            return keys | {"speed": value}
        kinds = {"delta": {"speed": value}, "factor": {"speed": 0.0, "factor": value}}
        keys |= target.word("speedTargetValueType", kinds)
        return keys | {"of": self._entities.named(target), "continuous": target.flag("continuous")}

    def _distance(self, action: Node, actor: str) -> Keys:
        own, its = self._entities.start(actor), self._entities.start_of(action)
        ahead = (its.x - own.x) * math.cos(own.heading) + (its.y - own.y) * math.sin(own.heading)
        sides = {"trailingReferencedEntity": 1.0, "leadingReferencedEntity": -1.0}
        side = action.word("displacement", sides | {"any": math.copysign(1, ahead)}, "any")
        name, key = (
            ("timeGap", "keep_headway") if action.has("timeGap") else ("distance", "keep_gap")
        )
        keys = {key: side * action.number(name), "of": self._entities.named(action)}
        keys["between"] = "boxes" if action.flag("freespace") else "centres"
        if limits := action.find("DynamicConstraints"):
            keys["limits"] = [min(limits.number(x, _UNLIMITED), _UNLIMITED) for x in _LIMITS]
        return keys | {"continuous": action.flag("continuous")}

    def _lane_change(self, action: Node, actor: str) -> Keys:
        keys = _dynamics(action.child("LaneChangeActionDynamics"))
        target, start = action.child("LaneChangeTarget/*"), self._entities.start(actor)
        keys["offset"] = self._side(actor) * action.number("targetLaneOffset", 0.0)
        if target.tag == "RelativeTargetLane":
            return keys | {
                "change_lane": target.integer("value"),
                "of": self._entities.named(target),
            }
        path = self._positions.lane_path(target, start, target.integer("value"))
        return keys | {"change_lane": 0, "follow": {"path": path}}

    def _lane_offset(self, action: Node, actor: str) -> Keys:
        dynamics, target = (
            action.child("LaneOffsetActionDynamics"),
            action.child("LaneOffsetTarget/*"),
        )
        if target.tag != "AbsoluteTargetLaneOffset":
            raise target.unsupported()
        if action.flag("continuous"):
            raise action.unsupported("when it is continuous")
        keys = {"offset": self._side(actor) * target.number("value")}
        most = min(dynamics.number("maxLateralAcc", _UNLIMITED), _UNLIMITED)
        return keys | {"shape": dynamics.word("dynamicsShape", _SHAPES), "acceleration": most}

    def _teleport(self, action: Node, _: str) -> Keys:
        position = action.child("Position")
        if (node := position.child()).tag != "RelativeLanePosition":
            return {"teleport": self._positions.place(self._positions.spot(position))}
        side = self._side(other := self._entities.named(node))
        ahead = node.number("dsLane") if node.has("dsLane") else side * node.number("ds")
        keys = {"lane": side * node.integer("dLane"), "offset": side * node.number("offset", 0.0)}
        return {"teleport": keys | {"of": other, "ahead": ahead}}

    def _route(self, action: Node, _: str) -> Keys:
        # It is complete once the route is assigned, rather than driven.
        return {
            "follow": {"route": self._positions.waypoints(action.child())},
            "until": {"time": 0},
        }

    def _trajectory(self, action: Node, _: str) -> Keys:
        return {"follow": self._positions.trajectory(action, None)}

    def _side(self, actor: str) -> int:
        """Return 1 if the actor's left is that of its road, towards which t grows, and else -1."""
        start = self._entities.start(actor)
        return 1 if start.road is None or self._positions.roads.is_forward(start) else -1


def _dynamics(node: Node) -> Keys:
    if (shape := node.word("dynamicsShape", _SHAPES)) == "step":
        return {"shape": shape}
    return {"shape": shape, node.word("dynamicsDimension", _DIMENSIONS): abs(node.number("value"))}
