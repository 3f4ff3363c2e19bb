"""The settings of traffic."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from hairpin.config.base import Settings
from hairpin.config.sim.terms import TERMS

MOST_AGENTS = 256
TICK_SECONDS = 0.1


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _in_order(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the range {list(pair)} should run from low to high")
    return pair


# Written as [low, high], or as one number for both.
_CHECKS = BeforeValidator(_as_pair), AfterValidator(_in_order)
Range = Annotated[tuple[float, float], *_CHECKS]
_Size = Annotated[float, Field(gt=0, le=10_000)]
_Count = Annotated[int, Field(ge=0, le=MOST_AGENTS)]
Sizes = Annotated[tuple[_Size, _Size], *_CHECKS]
Counts = Annotated[tuple[_Count, _Count], *_CHECKS]
_Share = Annotated[float, Field(ge=0, le=1)]
Shares = Annotated[tuple[_Share, _Share], *_CHECKS]
Response = Literal["ignore", "stop", "remove", "respawn"]

if TYPE_CHECKING:
    TermRanges = Settings
else:
    TermRanges = create_model(
        "TermRanges",
        __base__=Settings,
        **{t.name: (Range, Field((t.low, t.high), description=t.meaning)) for t in TERMS},
    )


class SpawnSettings(Settings):
    vehicles: Counts = (32, 32)
    """How many vehicles are placed in each world, as a number or a range. Fewer are placed where
    there is no room."""
    cyclists: Counts = (0, 0)
    """How many cyclists are placed on bike lanes, or on the road where there are none."""
    pedestrians: Counts = (0, 0)
    """How many pedestrians are placed on sidewalks, where there are any."""
    length: Sizes = (3.6, 5.4)
    """The range of vehicles' lengths, in metres."""
    width: Sizes = (1.6, 2.1)
    """The range of vehicles' widths, in metres."""
    speed: float = Field(0.0, ge=0, le=2)
    """The highest starting speed, as a share of what the lane allows."""
    goal_distance: Sizes = (30.0, 150.0)
    """The range of distances to a goal, in metres along the lanes."""
    routes: bool = True
    """Whether agents are told the way to their goal."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.vehicles[0] < 1 or self.most > MOST_AGENTS:
            raise ValueError(f"a world has at least 1 vehicle and at most {MOST_AGENTS} agents")
        return self

    @property
    def most(self) -> int:
        return self.vehicles[1] + self.cyclists[1] + self.pedestrians[1]


class DriverSettings(Settings):
    """The road users that the simulator drives. By default they all keep the rules."""

    idm_share: Shares = (0.0, 0.0)
    """The share of the policy's spawned agents that IDM drives instead, as a number or a range from
    which each episode draws. The policy keeps at least one."""
    inattentive_share: _Share = 0.0
    """The share of IDM drivers who now and then miss signals, or the traffic that crosses them."""
    erratic_share: _Share = 0.0
    """The share of IDM drivers who now and then brake for nothing, swerve or speed."""
    stepping_out_share: _Share = 0.0
    """The share of spawned pedestrians who cross in front of vehicles that must brake hard."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.inattentive_share + self.erratic_share > 1:
            raise ValueError("inattentive_share and erratic_share add up to more than 1")
        return self


class RouteSettings(Settings):
    """For the `routes` suite, where the policy drives one car and IDM drives these others."""

    vehicles: _Count = 48
    """How many other vehicles are placed. Fewer are placed where there is no room."""
    pedestrians: _Count = 64
    """How many pedestrians are placed on sidewalks, where there are any."""
    seconds_per_metre: float = Field(0.8, gt=0, le=10**6)
    """A route's time limit is this many seconds for each of its metres, and 5 s more."""
    blocked_seconds: float = Field(90.0, gt=0, le=10**6)
    """The longest that the car may stand still."""


class SignalSettings(Settings):
    """Timing of lights that have no log. Each junction starts at a random point of its cycle."""

    green: float = Field(7.0, gt=0)
    """How many seconds each phase is green."""
    yellow: float = Field(3.0, ge=0)
    """How many seconds each phase is yellow."""
    all_red: float = Field(1.0, ge=0)
    """How many seconds lie between one phase's yellow and the next one's green."""


class VarietySettings(Settings):
    """Changes to logged scenes in training only, so that a few of them go further."""

    latest_start: int = Field(0, ge=0)
    """Episodes start up to this many steps after `start_step`."""
    nudge: float = Field(0.0, ge=0, le=10)
    """Starting speeds and goals are changed at random. At 1, by up to 30 % and 1 m."""
    spawned_share: float = Field(0.0, ge=0, le=1)
    """The share of episodes in which spawned vehicles take the place of the controlled ones."""
    mixed_share: float = Field(0.0, ge=0, le=1)
    """The share of the other episodes in which half of the agents are driven as `others` are."""
    goalless_share: float = Field(0.0, ge=0, le=1)
    """The share of episodes in which agents have no goals, as if they had reached them. It turns
    `hide_reached_goal` on."""


class TrafficSettings(Settings):
    start: Literal["log", "spawn", "route"] = "log"
    """Where agents come from. Scenes without a log spawn them. `route` is the routes suite's."""
    control: Literal["vehicles", "agents", "recorder", "everyone"] = "vehicles"
    """Whom the policy drives: vehicles or all agents that have somewhere to go, the recording car
    (or first spawned vehicle) alone, or everyone there at the start, parked and experts too."""
    most_controlled: int = Field(MOST_AGENTS, ge=1, le=MOST_AGENTS)
    """The most agents that the policy drives in one world. Any more are driven as `others` are."""
    others: Literal["log", "idm"] = "log"
    """Logged vehicles replay, or follow their logged path by IDM. Spawned ones always use IDM."""
    start_step: int = Field(0, ge=0)
    """The step of the log at which episodes start. They last to its end."""
    ticks: int = Field(90, ge=1, le=10**9)
    """The length of an episode of spawned agents, at 10 ticks a second."""
    at_goal: Literal["leave", "stop", "continue", "new_goal"] = "leave"
    """Leaving and stopping end an agent's episode. With endless new goals there is no success."""
    hide_reached_goal: bool = False
    """Whether an agent that continues past its goal observes none, rather than one behind it."""
    on_collision: Response = "remove"
    """Stopping and removal end an agent's episode. Any contact forfeits success."""
    on_offroad: Response = "remove"
    """What follows when a vehicle touches a road edge, with the same effects as `on_collision`."""
    dynamics: Literal["acceleration", "jerk"] = "acceleration"
    """Actions are steering and throttle, or the rates of change of the two accelerations."""
    discrete: (
        tuple[Annotated[int, Field(ge=2, le=99)], Annotated[int, Field(ge=2, le=99)]] | None
    ) = None
    """Levels of steering and of throttle, for one discrete action in place of two continuous."""
    speed_limit: float | None = Field(None, gt=0)
    """The speed limit in m/s for lanes that have a higher one or none."""
    spawn: SpawnSettings = SpawnSettings()
    drivers: DriverSettings = DriverSettings()
    route: RouteSettings = RouteSettings()
    signals: SignalSettings = SignalSettings()
    variety: VarietySettings = VarietySettings()
    rewards: TermRanges = TermRanges()
    custom_rewards: tuple[str, ...] = ()
    """Your own terms, each a `hairpin.Term` named as `module:NAME`."""
    conditioning: str | None = None
    """`safe`, `bold` or one of `conditionings`. Without it, each agent draws its coefficients."""
    conditionings: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Your own named settings, as values by term. `safe` and `bold` can be amended here too."""
