"""One world with its policy, which can be stepped and wound back."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Floats, Pixels
from hairpin.errors import InputError
from hairpin.evaluation.evaluator import Evaluator
from hairpin.maps.collection import entries_of
from hairpin.policy.base import Policy
from hairpin.report.live.controls import Style
from hairpin.report.wording import outcome_name
from hairpin.runs.records import FAILURES, INFRACTIONS
from hairpin.sim.simulator import Simulator, has_agents
from hairpin.sim.step import Step
from hairpin.sim.world_view import RoadUsers

_REMEMBERED_SECONDS, _MOST_EVENTS = 60, 40
_FAULTS = {*FAILURES, *INFRACTIONS, "overspeed"}


class Event(NamedTuple):
    step: int
    agent: int
    text: str
    is_fault: bool


class Moment(NamedTuple):
    """A moment holds all that is needed to go on from before one step."""

    step: int
    snapshot: Pixels
    memory: Floats  # [agents, state_size] of the policy
    users: RoadUsers
    events: tuple[Event, ...]


class Ending(NamedTuple):
    """The simulator restarts a world within its last step, so this keeps how it looked."""

    users: RoadUsers
    events: tuple[Event, ...]
    text: str
    is_fault: bool


class World:
    def __init__(self, evaluator: Evaluator, style: Style | None, seed: int) -> None:
        """Open the only scene of `evaluator`."""
        [self.entry], settings = entries_of(evaluator.scenes), evaluator.config.sim
        if not has_agents(self.entry, settings):
            raise InputError(f"{self.entry.name} has no agent for the policy to drive.")
        self.policy, self.style = evaluator.driver, style
        has_view = self.policy.view is not None
        self.sim = Simulator(evaluator.scenes, settings, worlds=1, policy_frames=has_view)
        self.policy.bind(self.sim)
        self.view = self.sim.view(0)
        self.sim.before_restart = self._note_users
        self.history: deque[Moment] = deque(maxlen=int(_REMEMBERED_SECONDS / settings.step_seconds))
        self.ending: Ending | None = None
        self.restart(seed)

    def restart(self, seed: int) -> None:
        self.sim.reset([seed])
        self.history.clear()
        memory = np.zeros((self.sim.num_agents, self.policy.state_size), np.float32)
        self.history.append(Moment(0, self.sim.snapshot(), memory, self.view.road_users(), ()))
        self.seek(0)

    def seek(self, step: int) -> None:
        """Go to the remembered moment nearest to `step`. Later ones stay until the next step."""
        index = min(max(step - self.history[0].step, 0), len(self.history) - 1)
        self.now, self.ending = self.history[index], None
        observed = self.sim.restore(self.now.snapshot)
        if self.style:
            self.style.apply(self.sim)
            observed = self.sim.restore(self.sim.snapshot())
        self._decide(observed)

    def replace_policy(self, policy: Policy) -> None:
        policy.bind(self.sim)
        self.policy = policy
        if self.ending is None:
            self.seek(self.now.step)

    def advance(self, followed: int, own_action: Array | None = None) -> None:
        """Take a step. With an action of its own, the end of `followed` is the episode's end."""
        actions, acting = self.decision.action.copy(), self.observed.active.copy()
        if own_action is not None:
            actions[followed] = own_action
        while self.history[-1].step > self.now.step:
            self.history.pop()
        step, number = self.sim.step(actions), self.now.step + 1
        fresh = [x for x in _list_events(step, number, followed) if not self._repeats(x)]
        events = (*self.now.events, *fresh)[-_MOST_EVENTS:]
        if step.ended[acting].all() or (own_action is not None and step.ended[followed]):
            self.ending = Ending(self._moved, events, *_judge(step, number, followed))
            return
        self.now = Moment(number, self.sim.snapshot(), self.decision.state, self._moved, events)
        self.history.append(self.now)
        self._decide(step)

    def foresee(self, seconds: float) -> list[RoadUsers]:
        """Return the road users from now on: as they went, and then as the policy would go on."""
        now, history, count = self.now, self.history.copy(), round(seconds / self.sim.step_seconds)
        ending = self.ending
        future = [moment.users for moment in history if moment.step >= now.step]
        self.seek(history[-1].step)
        while len(future) <= count and self.ending is None:
            self.advance(0)
            future.append(self._moved)
        self.history = history
        self.seek(now.step)
        self.ending = ending
        return future[: count + 1]

    def _decide(self, observed: Step) -> None:
        shape = self.sim.num_agents, self.policy.state_size
        memory = self.now.memory if self.now.memory.shape == shape else np.zeros(shape, np.float32)
        self.observed, self.decision = observed, self.policy.forward(observed.obs, memory)

    def _note_users(self) -> None:
        self._moved = self.view.road_users()

    def _repeats(self, event: Event) -> bool:
        """Tell whether an event only goes on, as a contact does from one step to the next."""
        recent = event.step - 1 / self.sim.step_seconds
        return any(x.step >= recent and x[1:] == event[1:] for x in self.now.events)


def _list_events(step: Step, number: int, followed: int) -> Iterator[Event]:
    """Yield all that happened to the `followed` agent, and the others' infractions."""
    for name, values in step.events.items():
        for agent in () if name in ("hit", "at_fault", "success") else np.flatnonzero(values):
            text = f"lap in {values[agent]:.2f} s" if name == "lap_time" else outcome_name(name)
            if name == "collision" and (hit := step.events["hit"][agent]):
                text += f": {hit}"
            if agent == followed or name in INFRACTIONS:
                yield Event(number, int(agent), text, name in _FAULTS)


def _judge(step: Step, number: int, agent: int) -> tuple[str, bool]:
    """Say how an agent's episode ended, and whether that was a fault."""
    if "success" in step.events and step.events["success"][agent]:
        return "success", False
    faults = (x for x in _list_events(step, number, agent) if x.agent == agent and x.is_fault)
    return next(((event.text, True) for event in faults), ("time is up", False))
