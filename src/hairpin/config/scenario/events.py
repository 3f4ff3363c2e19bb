"""What the actors of a scenario do, and when."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hairpin.config.scenario.places import (
    EGO,
    Delay,
    Factor,
    Lanes,
    Length,
    Metres,
    Number,
    Part,
    Place,
    Point,
    Rate,
    Seconds,
    Speed,
    Way,
)

Shape = Literal["step", "linear", "cubic", "sinusoidal"]
Rule = Literal["<", "<=", "==", "!=", ">=", ">"]
Edge = Literal["none", "rising", "falling", "either"]
Direction = Literal["line", "road", "heading", "side", "across"]
State = Literal["standby", "running", "complete", "started", "ended", "stopped", "skipped"]
Priority = Literal["parallel", "override", "skip"]
MEASURES = (
    "time", "distance", "headway", "ttc", "speed", "acceleration", "travelled", "standstill",
    "event",
)  # fmt: skip
ACTIONS = (
    "speed", "brake", "change_lane", "offset", "cross", "follow", "teleport", "keep_gap",
    "keep_headway", "driver", "remove",
)  # fmt: skip
_DYNAMICS = ("seconds", "metres", "rate", "shape")
_MODIFIERS = {
    "speed": (*_DYNAMICS, "of", "factor", "continuous"),
    "change_lane": (*_DYNAMICS, "of", "offset", "follow"),
    "offset": (*_DYNAMICS, "acceleration"),
    "cross": ("rate",),
    **dict.fromkeys(("keep_gap", "keep_headway"), ("of", "continuous", "limits", "between")),
}


class Condition(Part):
    """A condition has one measure. Gaps hold at or below their value, the others at or above."""

    time: Seconds | None = None
    """Seconds since the start."""
    distance: Length | None = None
    """Metres from `of` to `to`."""
    headway: Seconds | None = None
    """Seconds that `of` needs to reach where `to` is. It holds only while `to` is ahead."""
    ttc: Seconds | None = None
    """Seconds until `of` and `to` collide at their present speeds. It needs them to close."""
    speed: Speed | None = None
    """The speed of `of`, less that of `to` if one is named."""
    acceleration: Number | None = None
    """The acceleration of `of`."""
    travelled: Length | None = None
    """Metres that `of` has gone."""
    standstill: Seconds | None = None
    """Seconds for which `of` has stood still."""
    event: str | None = None
    """The name of an event that is in `state`."""
    state: State = "complete"
    """The last four hold for one tick, as it happens."""
    rule: Rule | None = None
    """Another way to compare the measure with its value."""
    of: str = EGO
    """Whom it is measured for."""
    to: str | Point | None = None
    """An actor or a point. By default, the actor of the event."""
    along: Direction | None = None
    """A straight `line` (the default for distance), the `road` (for the others), `across` the
    road, or the `heading` or `side` of `of`."""
    between: Literal["boxes", "centres"] = "boxes"
    """Distances are gaps between boxes, or else run from centre to centre."""
    edge: Edge = "none"
    """With an edge, it holds only at the tick when the comparison changes."""
    delay: Delay = 0.0
    """It holds this much later."""

    @property
    def measure(self) -> str:
        return self._given(*MEASURES)[0]

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        if len(self._given(*MEASURES)) != 1:
            raise ValueError(
                f"a condition has exactly one of {', '.join(MEASURES)}. List several to need all"
            )
        return self


def _as_groups(given: Any) -> Any:
    if isinstance(given, dict | Condition):
        return [[given]]
    is_flat = isinstance(given, list | tuple) and given and isinstance(given[0], dict | Condition)
    return [given] if is_flat else given


_Group = Annotated[tuple[Condition, ...], Field(min_length=1)]
Trigger = Annotated[tuple[_Group, ...], BeforeValidator(_as_groups)]


class Event(Part):
    """An event has one action, or events of its own, and is complete when they are."""

    name: str | None = None
    """Conditions know it by this."""
    when: Trigger = ()
    """A condition, a list of which all must hold, or a list of such lists of which one must."""
    until: Trigger = ()
    """It is stopped early by this."""
    repeats: int = Field(1, ge=1, le=10**6)
    """How often it may run."""
    priority: Priority = "parallel"
    """Whether it stops the running events of its list, or waits for them."""
    events: tuple["Event", ...] = ()
    """These wait for their own conditions once it runs."""
    actor: str | None = None
    """Who acts. By default, the actor that it is listed under."""

    speed: Speed | None = None
    """Change to this speed, or with `of` to this much more than that actor's."""
    brake: Rate | None = None
    """Brake to a standstill, at this many m/s²."""
    change_lane: Lanes | None = None
    """Move this many lanes to the left of its own, of that of `of`, or of the way in `follow`."""
    offset: Metres | None = None
    """Move to this many metres left of the lane's centre."""
    cross: Metres | None = None
    """Go this many metres straight to the left, at `rate` (1.4 m/s), and stop."""
    follow: Way | None = None
    """Take another route or path. It is complete at its end."""
    teleport: Place | None = None
    """Jump to another place."""
    keep_gap: Metres | None = None
    """Follow `of` at this many metres, or if negative lead it."""
    keep_headway: Number | None = None
    """Follow `of` at this many seconds, or if negative lead it."""
    driver: Literal["idm"] | None = None
    """Leave the speed to IDM from now on."""
    remove: bool = False
    """Take the actor out of the world."""

    seconds: Seconds | None = None
    """How long the change takes. Without any of these four, speed jumps, and others take 3 s."""
    metres: Length | None = None
    """How far the actor goes during the change."""
    rate: Rate | None = None
    """The highest rate of the change, in m/s² or m/s."""
    acceleration: Rate | None = None
    """The highest sideways acceleration of an `offset`, in m/s²."""
    shape: Shape | None = None
    """By default `linear` for speed, and `sinusoidal` sideways."""
    of: str | None = None
    """The actor that the action is relative to."""
    factor: Factor = 1.0
    """This multiplies the speed of `of`."""
    continuous: bool = False
    """Go on matching `of`, and so never complete."""
    limits: tuple[Rate, Rate, Rate] | None = None
    """The most acceleration, braking and speed for keeping a gap. Without them, it is rigid."""
    between: Literal["boxes", "centres"] = "boxes"
    """How the gap is measured."""

    @property
    def action(self) -> str | None:
        return next(iter(self._given(*ACTIONS)), None)

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        extras = {name for names in _MODIFIERS.values() for name in names}
        allowed = _MODIFIERS.get(self.action or "", ())
        given = self._given(*ACTIONS, *sorted(extras), *["events"] * bool(self.action))
        if unused := [x for x in given if x not in (self.action, *allowed)]:
            if self.action is None:
                raise ValueError(f"{unused[0]} needs an action: one of {', '.join(ACTIONS)}")
            takes = f"takes {', '.join(allowed)}" if allowed else "takes no other key"
            raise ValueError(f"{self.action} {takes}, so put {unused[0]} in an event of its own")
        if len(self._given("seconds", "metres", "rate", "acceleration")) > 1:
            raise ValueError("give only one of seconds, metres, rate and acceleration")
        if self.of is None and (needy := self._given("keep_gap", "keep_headway", "factor")):
            raise ValueError(f"{needy[0]} needs `of`, the actor that it is relative to")
        if self.follow and not (self.follow.route or self.follow.path):
            raise ValueError("follow needs a route or a path")
        return self
