"""What all open pages share: the world, who drives in it, and the commands that change either."""

import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from hairpin.errors import InputError
from hairpin.evaluation.evaluator import PolicySource
from hairpin.integrations.donkey.tub_writer import TubWriter
from hairpin.maps.collection import entries_of
from hairpin.report.live.controls import Style, Wheel
from hairpin.report.live.moments import as_scenario
from hairpin.report.live.sources import Sources, find_sources
from hairpin.report.live.world import World
from hairpin.sharing import redact_text
from hairpin.sim.sensors.camera import Camera
from hairpin.sim.simulator import has_agents

logger = logging.getLogger("hairpin")

_ENDING_SECONDS = 2.0  # for which the end of an episode stays in view
_SLOWEST, _FASTEST = 0.1, 8.0  # times real time


class Command(BaseModel):
    """This is all that a page can ask. It names maps by their number, and no file at all."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    do: Literal[
        "pause", "play", "step", "seek", "speed", "restart", "place", "follow", "drive", "release",
        "style", "save",
    ]  # fmt: skip
    value: float = Field(0.0, ge=-1e9, le=1e9)
    steering: float = Field(0.0, ge=-1, le=1)
    throttle: float = Field(0.0, ge=-1, le=1)
    analog: bool = False
    term: str | None = None


class Session:
    """Only one thread may use a session."""

    world: World
    place: int  # the index of its map among `sources.places`
    agent: int  # the followed one

    def __init__(self, sources: Sources, record: str | Path | None = None) -> None:
        self.sources, config, policy = sources, sources.evaluator.config, sources.evaluator.policy
        style = Style(config.sim.traffic) if config.task == "traffic" and policy.setup else None
        self.style = style if style and style.shares else None
        self.is_paused, self.speed, self.episode, self.notice = False, 1.0, 0, ""
        self.wheel: Wheel | None = None
        self.saved: list[str] = []
        self._records, self._ended_seconds = record is not None, 0.0
        self.tub: TubWriter | None = None
        self._recorded: dict[int, int] = {}  # the number of the record of each step of this episode
        entries = enumerate(entries_of(sources.evaluator.scenes))
        self._open(next((i for i, entry in entries if has_agents(entry, config.sim)), 0))
        # A first step compiles what is missing now, and not while somebody watches.
        self.world.advance(self.agent)
        self.world.restart(self.episode)
        if record is not None:
            assert self._camera is not None
            self.tub = TubWriter(Path(record).expanduser(), self._camera.render().shape[1:3])

    @property
    def step_seconds(self) -> float:
        """Return the seconds of real time that a step should take."""
        return self.world.sim.step_seconds / self.speed

    def close(self) -> None:
        self.world.sim.close()
        if self.tub:
            self.tub.close()

    def obey(self, command: Command, page: int) -> None:
        """Carry out what a page asks, or else leave a `notice` of why not."""
        try:
            self._carry_out(command, page)
        except InputError as error:
            self._announce(str(error))

    def advance(self) -> None:
        """Take a step, or let an ending stay in view until the next episode is due."""
        world = self.world
        if world.ending:
            self._ended_seconds += self.step_seconds
            if self._ended_seconds >= _ENDING_SECONDS:
                self._restart()
            return
        action = self.wheel.steer(world.sim, self.agent) if self.wheel else None
        # Waiting at a standstill would teach a clone to wait.
        is_under_way = self.wheel and (self.wheel.controls[1] or world.now.users.speeds[self.agent])
        if self.tub and (undone := [x for x in self._recorded if x >= world.now.step]):
            self.tub.mark_deleted([self._recorded.pop(step) for step in undone])
        if self.tub and self._camera and self.wheel and is_under_way:
            frame, controls = self._camera.render()[self.agent], self.wheel.controls.tolist()
            self._recorded[world.now.step] = self.tub.write(frame, *controls)
        world.advance(self.agent, action)
        self._ended_seconds = 0.0
        self._follow(self.agent)

    def take_new_checkpoint(self) -> bool:
        """Let a run's newest weights drive from now on, and say whether anything has changed."""
        checkpoints, evaluator = self.sources.checkpoints, self.sources.evaluator
        try:
            if not (policy := checkpoints and checkpoints.load_new()):
                return False
            evaluator = evaluator.with_policy(policy)
            self.world.replace_policy(evaluator.driver)
        except (InputError, OSError) as error:
            self._announce(f"The last checkpoint drives on, as the new one cannot: {error}")
        else:
            self.sources.evaluator = evaluator
            self._announce(f"Now driving: {policy.name}.")
        return True

    def _carry_out(self, command: Command, page: int) -> None:
        number = int(command.value)
        match command.do:
            case "pause" | "play":
                self.is_paused = command.do == "pause"
            case "step":
                self.is_paused, self._ended_seconds = True, _ENDING_SECONDS
                self.advance()
            case "seek":
                self.is_paused = True
                self.world.seek(number)
                self._break_drive()
            case "speed":
                self.speed = min(max(command.value, _SLOWEST), _FASTEST)
            case "restart":
                self._restart()
            case "place":
                self._open(number % len(self.sources.places))
            case "follow" if not self.world.ending:
                self.wheel = None
                self._follow(number)
                self._break_drive()
            case "drive":
                if not (self.wheel and self.wheel.holder == page):
                    self.wheel = Wheel(page)
                    self._break_drive()
                self.wheel.asked = command.steering, command.throttle
                self.wheel.is_analog = command.analog
            case "release" if self.wheel and self.wheel.holder == page:
                self.wheel = None
            case "style" if self.style:
                self.style.move(command.term, min(max(command.value, 0), 1))
                if not self.world.ending:
                    self.world.seek(self.world.now.step)
            case "save":
                self._save_moment()

    def _open(self, place: int) -> None:
        world = World(self.sources.narrow_to(place), self.style, self.episode + 1)
        self._camera = Camera(world.sim.task, world.sim.settings.camera) if self._records else None
        if hasattr(self, "world"):
            self.world.sim.close()
        self.world, self.place, self.agent, self.notice = world, place, 0, ""
        self.episode, self._recorded = self.episode + 1, {}
        self._break_drive()

    def _restart(self) -> None:
        self.episode, self._recorded = self.episode + 1, {}
        self.world.restart(self.episode)
        self._break_drive()

    def _break_drive(self) -> None:
        """The followed car has jumped, or changed hands."""
        self._follow(self.agent)
        if self.tub:
            self.tub.end_drive()

    def _follow(self, agent: int) -> None:
        """Follow `agent`, or if its episode is over, the next one that still drives."""
        if not self.world.ending and len(active := np.flatnonzero(self.world.observed.active)):
            self.agent = int(active[np.searchsorted(active, agent) % len(active)])

    def _save_moment(self) -> None:
        scenario = as_scenario(self.world, self.agent)
        paths = (Path(f"moment-{number}.toml") for number in itertools.count(1))
        scenario.save(path := next(path for path in paths if not path.exists()))
        self.saved.append(str(path))
        self._announce(f"Saved {path}. Test a policy on it with --maps {path}.")

    def _announce(self, text: str) -> None:
        if redact_text(text) != self.notice:  # A damaged run says the same every second.
            logger.info("%s", text)
        self.notice = redact_text(text)


def open_session(
    policy: PolicySource | None = None,
    *,
    maps: list[str] | None = None,
    setup: str | None = None,
    record: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> Session:
    return Session(find_sources(policy, maps, setup, overrides, trust_code), record)
