"""A user's planner as a policy. Each agent has an instance of its own for each episode."""

import copy
import math
import os
import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import hairpin
from hairpin.arrays import Array, Bools, Floats
from hairpin.config.paths import preset_names
from hairpin.envs.contract import Environment
from hairpin.errors import HairpinError, InputError, suggest
from hairpin.plugins import load_plugin
from hairpin.policy.base import Decision
from hairpin.policy.plain.interface import Controls, Planner, PlannerView, Trajectory
from hairpin.policy.plain.tracking import aim_seconds, to_action, track
from hairpin.policy.plain.viewer import Viewer
from hairpin.policy.scripted import Driver

_LARGEST = 1e9  # of any number in a plan; the squares of larger ones would overflow a float32
_SHOWN_SECONDS = 0.5  # between the points of a trajectory in a video
_PACKAGE = f"{Path(hairpin.__file__).parent}{os.sep}"


class _Episode(NamedTuple):
    viewer: Viewer
    planners: dict[int, Planner]  # by slot


class PlannerPolicy(Driver):
    """Its state only says whether an agent has begun. Planners keep their own, as attributes."""

    state_size, preset = 1, "traffic"
    drives_anywhere = True

    def __init__(self, make_planner: Callable[[], Planner], name: str) -> None:
        if isinstance(make_planner, type) and not callable(getattr(make_planner, "plan", None)):
            raise InputError(f"{name} needs a method `plan(self, view)`.")
        if not callable(make_planner):
            raise InputError(f"{name} should be a planner's class, so that each car can have one.")
        self.make_planner, self.name = make_planner, name
        self.preset = getattr(make_planner, "preset", self.preset)
        if self.preset not in preset_names():
            hint = suggest(str(self.preset), preset_names())
            raise InputError(f"{name} names the preset '{self.preset}', which is unknown. {hint}")
        self._episodes: dict[int, _Episode] = {}
        self._wanted: Bools | bool = True

    def bind(self, env: Environment) -> None:
        super().bind(env)
        self._episodes, self._wanted = {}, True

    def attend_to(self, agents: Bools) -> None:
        self._wanted = agents.copy()

    def fork(self) -> Self:
        twin = copy.copy(self)
        with _show_own_traceback(f"{self.name} could not be copied, to find its waypoints"):
            twin._episodes = {
                # The map is large and cannot change, so a planner that has kept it may share it.
                world: _Episode(
                    viewer.fork(), copy.deepcopy(planners, {id(viewer.scene): viewer.scene})
                )
                for world, (viewer, planners) in self._episodes.items()
            }
        return twin

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        sim, slots = self.sim, self.sim.task.slots
        if len(state) != sim.num_agents:
            raise InputError(
                f"{self.name} is bound to {sim.num_agents} agents, and not to {len(state)}."
            )
        wanted = sim.task.bodies["active"][:, :slots].ravel() & self._wanted
        controls, trajectories = np.zeros((sim.num_agents, 2), np.float32), {}
        for world in np.flatnonzero(wanted.reshape(-1, slots).any(axis=1)).tolist():
            viewer, planners = self._follow(world)
            for slot in np.flatnonzero(wanted[world * slots :][:slots]).tolist():
                agent = world * slots + slot
                if not state[agent, 0]:
                    planners.pop(slot, None)
                curvature, push, shown = self._plan(planners, slot, viewer.view(slot))
                controls[agent] = to_action(sim, world, slot, curvature, push)
                if shown is not None:
                    trajectories[agent] = shown
        begun = np.maximum(state, wanted[:, None])
        return Decision(self._as_actions(controls), begun, trajectories=trajectories)

    def _follow(self, world: int) -> _Episode:
        episode = self._episodes.get(world)
        if episode is None or not episode.viewer.has_moved_on():
            episode = self._episodes[world] = _Episode(Viewer(self.sim, world), {})
        for slot in episode.viewer.update():  # one that has respawned begins afresh
            episode.planners.pop(slot, None)
        return episode

    def _plan(
        self, planners: dict[int, Planner], slot: int, view: PlannerView
    ) -> tuple[float, float, Floats | None]:
        """Return a curvature, an acceleration, and any trajectory as a video shows it."""
        # The planner is free to change its view.
        ego = replace(view.ego, position=view.ego.position.copy())
        where = f"for agent {slot} on {view.scene.name} at {view.time:.1f} s"
        with _show_own_traceback(f"{self.name} failed {where}"):
            if slot not in planners:
                planners[slot] = self.make_planner()
            plan = planners[slot].plan(view)
        if fault := _find_fault(plan):
            raise InputError(f"{self.name} returned {fault} ({where}).")
        if isinstance(plan, Controls):
            angle = min(max(float(plan.steering_angle), -1.5), 1.5)  # short of the tangent's pole
            return math.tan(angle) / ego.wheelbase, float(plan.acceleration), None
        local, interval = ego.to_local(np.asarray(plan.positions, float)), float(plan.interval)
        stride = min(max(round(_SHOWN_SECONDS / interval), 1), len(local))
        curvature, push = track(ego, local, interval, aim_seconds(self.sim.settings))
        return curvature, push, local[stride - 1 :: stride]


def load_planner(reference: str) -> PlannerPolicy:
    with _show_own_traceback(f"{reference} could not be imported"):
        found = load_plugin(reference)
    return PlannerPolicy(found, reference)


def _find_fault(plan: Any) -> str | None:
    """Say what is wrong with whatever a planner has returned, if anything is."""
    if isinstance(plan, Controls):
        wrong = [
            f"{name} is {reprlib.repr(x)}" for name, x in vars(plan).items() if not _is_number(x)
        ]
        return f"Controls whose {wrong[0]}, where a finite number is needed" if wrong else None
    if not isinstance(plan, Trajectory):
        shape = getattr(plan, "shape", None)
        given = reprlib.repr(plan) if shape is None else f"an array of shape {tuple(shape)}"
        return (
            f"{given}. It should return hairpin.Trajectory(positions), with [n, 2] positions, or "
            "hairpin.Controls(acceleration=..., steering_angle=...)"
        )
    if not (_is_number(plan.interval) and plan.interval >= 0.001):
        return f"a Trajectory whose interval is {reprlib.repr(plan.interval)}, not 0.001 s or more"
    try:
        positions = np.asarray(plan.positions).astype(float, casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        return f"a Trajectory whose positions are not an [n, 2] array of numbers: {error}"
    if positions.shape[1:] != (2,) or not len(positions):
        return f"a Trajectory of shape {positions.shape}, where [n, 2] positions are needed"
    if not (is_sound := (np.abs(positions) < _LARGEST).all(axis=1)).all():
        first = int(is_sound.argmin())
        return f"a Trajectory with NaN or infinity: position {first} is {positions[first].tolist()}"
    return None


def _is_number(value: Any) -> bool:
    value = value[()] if isinstance(value, np.ndarray) else value
    return isinstance(value, Real) and abs(float(value)) < _LARGEST


@contextmanager
def _show_own_traceback(opening: str) -> Iterator[None]:
    """Report a planner's exception with its own frames, and without Hairpin's above them."""
    try:
        yield
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE, "<frozen")):
            frames = frames.tb_next
        if frames is None and isinstance(error, InputError):  # such as a file that is not there
            raise
        text = "".join(traceback.format_exception(type(error), error, frames))
        raise HairpinError(f"{opening}:\n{text.rstrip()}") from error
