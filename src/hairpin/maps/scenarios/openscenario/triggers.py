"""OpenSCENARIO's triggers, as a scenario's conditions."""

import math
from itertools import product

from hairpin.config.scenario.places import LONGEST_DELAY
from hairpin.maps.readers.validation import Limit
from hairpin.maps.scenarios.openscenario.document import Node
from hairpin.maps.scenarios.openscenario.entities import Entities
from hairpin.maps.scenarios.openscenario.positions import Keys

_RULES = {"lessThan": "<", "lessOrEqual": "<=", "equalTo": "==", "notEqualTo": "!="}
_RULES |= {"greaterOrEqual": ">=", "greaterThan": ">"}
_EDGES = {"none": "none", "rising": "rising", "falling": "falling", "risingOrFalling": "either"}
_STATES = {"standbyState": "standby", "runningState": "running", "completeState": "complete"}
_STATES |= {"startTransition": "started", "endTransition": "ended"}
_STATES |= {"stopTransition": "stopped", "skipTransition": "skipped"}
_GAPS = {"DistanceCondition": "distance", "RelativeDistanceCondition": "distance"}
_GAPS |= {"TimeHeadwayCondition": "headway", "TimeToCollisionCondition": "ttc"}
_MOTION = {"SpeedCondition": "speed", "RelativeSpeedCondition": "speed"}
_MOTION |= {"AccelerationCondition": "acceleration"}
_ON_THE_ROAD = {"entity": False, "road": True, "lane": True, "trajectory": True}


class Triggers:
    def __init__(self, entities: Entities) -> None:
        self._entities = entities
        self.references: list[tuple[Node, Keys]] = []
        """These conditions wait for an element of the storyboard, which may come later."""
        self.latest = 0.0  # seconds that any condition waits for

    def read(self, trigger: Node | None) -> list[list[Keys]]:
        """Return groups, of which one must hold in full."""
        groups = []
        for group in trigger.all("ConditionGroup") if trigger else ():
            # Each condition has alternatives, and each of those has parts that must all hold.
            choices = [self._condition(each) for each in group.all("Condition")]
            Limit.ALTERNATIVES.check(math.prod(map(len, choices)))
            groups += [[x for parts in each for x in parts] for each in product(*choices) if each]
        return groups

    def _condition(self, node: Node) -> list[list[Keys]]:
        timing: Keys = {"edge": node.word("conditionEdge", _EDGES, "none")}
        timing["delay"] = node.number("delay", 0.0)
        if not 0 <= timing["delay"] <= LONGEST_DELAY:
            raise node.error(f"should have a delay from 0 to {LONGEST_DELAY:g} s")
        if (by_value := node.find("ByValueCondition/*")) is not None:
            return [[self._by_value(by_value, timing)]]
        triggering = node.child("ByEntityCondition/TriggeringEntities")
        measure = self._by_entity(node.child("ByEntityCondition/EntityCondition/*"))
        each = [measure | timing | {"of": self._entities.named(x)} for x in triggering.all()]
        if not each:
            raise triggering.error("names no entity")
        if len(each) > 1 and timing["edge"] != "none":
            raise triggering.unsupported("with several entities and an edge")
        return triggering.word(
            "triggeringEntitiesRule", {"all": [each], "any": [[x] for x in each]}
        )

    def _by_value(self, node: Node, keys: Keys) -> Keys:
        if node.tag == "SimulationTimeCondition":
            self.latest = max(self.latest, node.number("value") + keys["delay"])
            return keys | {"time": node.number("value"), "rule": node.word("rule", _RULES)}
        if node.tag != "StoryboardElementStateCondition":
            raise node.unsupported()
        self.references.append((node, keys := keys | {"state": node.word("state", _STATES)}))
        return keys

    def _by_entity(self, node: Node) -> Keys:
        if node.tag in _GAPS:
            keys = {_GAPS[node.tag]: node.number("value"), "rule": node.word("rule", _RULES)}
            between = "boxes" if node.flag("freespace") else "centres"
            target = node.find("TimeToCollisionConditionTarget") or node
            return keys | {
                "to": self._target(target),
                "between": between,
                "along": _direction(node),
            }
        if node.tag in _MOTION:
            if node.text("direction", "longitudinal") != "longitudinal":
                raise node.unsupported("in any direction but the longitudinal")
            keys = {_MOTION[node.tag]: node.number("value"), "rule": node.word("rule", _RULES)}
            return keys | ({"to": self._entities.named(node)} if node.has("entityRef") else {})
        if node.tag == "ReachPositionCondition":
            return {
                "distance": node.number("tolerance"),
                "to": self._target(node),
                "between": "centres",
            }
        if node.tag == "CollisionCondition":
            return {"distance": 0.0, "to": self._target(node)}
        if node.tag == "TraveledDistanceCondition":
            return {"travelled": node.number("value")}
        if node.tag == "StandStillCondition":
            return {"standstill": node.number("duration")}
        raise node.unsupported()

    def _target(self, node: Node) -> str | list[float]:
        target = node if node.has("entityRef") else node.child()
        if target.tag == "Position":
            return self._entities.positions.spot(target).point[:2]
        if not target.has("entityRef"):
            raise target.unsupported()
        return self._entities.named(target)


def _direction(node: Node) -> str:
    """Version 1.0 says `alongRoute`, and later ones give a coordinate system and a type."""
    is_along = node.flag("alongRoute")
    on_road = node.word("coordinateSystem", _ON_THE_ROAD, "road" if is_along else "entity")
    types = {"longitudinal": "road" if on_road else "heading"}
    types |= {"lateral": "across" if on_road else "side"}
    types |= dict.fromkeys(("euclidianDistance", "cartesianDistance"), "line")
    return node.word(
        "relativeDistanceType", types, "longitudinal" if is_along else "euclidianDistance"
    )
