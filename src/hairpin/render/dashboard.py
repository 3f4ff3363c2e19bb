"""One tile of a driving video: a view of the world, captions on it, and the panel."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from hairpin.arrays import Floats, Pixels
from hairpin.config.video import HEIGHT, PANEL_WIDTH, WIDTH, VideoSettings
from hairpin.policy.base import Decision
from hairpin.render.canvas import ACCENT, BACKGROUND, BAD, GOOD, TEXT, Canvas, Colour
from hairpin.render.panel import Panel, describe_action
from hairpin.render.views import Chase, Overhead
from hairpin.runs.records import FAILURES, INFRACTIONS, UNAVOIDABLE, EpisodeRecord, Event
from hairpin.sim.sensors.base import Shapes
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Step
from hairpin.sim.traffic.state import FOLLOW_LOG

TILE_WIDTH = WIDTH + PANEL_WIDTH
FAULTS = frozenset([*FAILURES, *INFRACTIONS])
_UNCAPTIONED = ("hit", "at_fault", "success")
_PLAN_COLOURS = {"base": TEXT, "final": (255, 132, 48)}
_CAPTION_SECONDS, _MOST_CAPTIONS, _TITLE_HEIGHT = 3.0, 5, 22


def first_failure(record: EpisodeRecord) -> int | None:
    """Find the step of an agent's first infraction, or its last if it failed without any.

    Where a task defines success, only that decides whether the agent failed.
    """
    if record.success:
        return None
    last = None if record.success is None else len(record.actions) - 1
    return min((e.step for e in record.events if e.name in FAULTS), default=last)


class Dashboard:
    """Follows one recorded agent while a world of `sim` replays its episode."""

    def __init__(
        self,
        sim: Simulator,
        world: int,
        record: EpisodeRecord,
        settings: VideoSettings,
        zoom: float,
    ) -> None:
        self.sim, self.record, self.agent = sim, record, world * sim.task.slots + record.agent
        self.world = sim.view(world)
        self.canvas, self.is_race = Canvas(WIDTH, HEIGHT, zoom), sim.settings.task == "race"
        self.view: Chase | Overhead
        if settings.view == "chase" or (settings.view == "auto" and self.is_race):
            self.view = Chase(sim, world, record.agent, self.canvas)
        else:
            self.view = Overhead(sim, world, record.agent, self.canvas, settings)
        reach = 20 * sim.settings.car.length if self.is_race else 40.0
        reach = sim.settings.points.range if sim.settings.sensor == "points" else reach
        self.panel = Panel(zoom, sim.settings.sensor, reach)
        self.returns: dict[str, float] = defaultdict(float)
        self.title = self._title()
        self.picture: Shapes | Pixels = Shapes()
        self.size = np.zeros(2)

    def show_world(self, step: Step, index: int, plans: Mapping[str, Floats]) -> None:
        """Begin a frame, with things and waypoints as they are before action number `index`."""
        obs = {key: rows[self.agent] for key, rows in step.obs.items()}
        users, slot = self.world.road_users(), self.record.agent
        self.size = users.sizes[slot]
        self.picture = self.sim.sensors[0].picture(obs, *self.size.tolist())
        self.view.draw(self.picture, step)
        self._show_plans(plans)
        canvas = self.canvas
        canvas.rectangle((0, 0, WIDTH + 2, _TITLE_HEIGHT), BACKGROUND, 0.75)
        canvas.text(8, 4, self.title, size=12)
        canvas.text(WIDTH - 8, 4, f"{index * self.sim.step_seconds:.1f} s", size=12, align=1)
        canvas.rectangle((6, HEIGHT - 42, 108, HEIGHT - 6), BACKGROUND, 0.6)
        canvas.text(76, HEIGHT - 38, f"{users.speeds[slot]:z.1f}", size=24, align=1, bold=True)
        canvas.text(80, HEIGHT - 27, "m/s", size=12)
        if index < len(self.record.actions) - 1:  # the outcome takes their place
            self._show_events(index)

    def is_eventful(self, index: int) -> bool:
        """Say whether this step is the last, or has an event."""
        last = len(self.record.actions) - 1
        return index == last or any(event.step == index for event in self.record.events)

    def show_decision(self, index: int, decision: Decision | None, row: int) -> None:
        """Begin the panel afresh, after `show_world`. `row` is the agent's in the `decision`."""
        self.panel.show_observation(self.picture, self.size)
        action, levels = self.record.actions[index], self.sim.settings.traffic.discrete
        own = {name: rows[row] for name, rows in decision.distribution.items()} if decision else {}
        value = None if decision is None or decision.value is None else float(decision.value[row])
        choice = None
        if self.is_race:
            choice = describe_action(action, own, None, self.sim.settings.race.action_space)
        elif not np.all(action == FOLLOW_LOG):
            choice = describe_action(action, own, levels)
        self.panel.show_choice(choice, value)

    def add_rewards(self, step: Step) -> dict[str, float]:
        """Add up and return a step's rewards, less those for what the map cannot measure."""
        absent = step.measured.keys() - set(self.record.watched) - self.returns.keys()
        amounts = ((name, float(rows[self.agent])) for name, rows in step.reward_terms.items())
        terms = {name: amount for name, amount in amounts if amount or name not in absent}
        for name, amount in terms.items():
            self.returns[name] += amount
        return terms

    def show_outcome(self) -> None:
        record, canvas = self.record, self.canvas
        text = record.outcome.replace("_", " ")
        if record.success is None and record.outcome != UNAVOIDABLE:
            count = sum(map(record.count, FAULTS))
            text = f"{count or 'no'} infraction{'s' * (count != 1)}"
        elif causes := [event for event in record.events if event.name == record.outcome]:
            text = self._caption(causes[-1])[0]
        canvas.rectangle((0, _TITLE_HEIGHT, WIDTH + 2, _TITLE_HEIGHT + 40), BACKGROUND, 0.85)
        colour = GOOD if first_failure(record) is None else BAD
        canvas.text(WIDTH / 2, _TITLE_HEIGHT + 6, text, colour, 24, align=0.5, bold=True)

    def copy_to(self, frame: Pixels, with_panel: bool) -> None:
        width = self.canvas.pixels.shape[1]
        frame[:, :width] = self.canvas.pixels
        if with_panel:
            frame[:, width:] = self.panel.canvas.pixels

    @property
    def shape(self) -> tuple[int, int]:
        height, width, _ = self.canvas.pixels.shape
        return height, width + self.panel.canvas.pixels.shape[1]

    def _show_plans(self, plans: Mapping[str, Floats]) -> None:
        for row, (name, waypoints) in enumerate(plans.items()):
            colour, path = _PLAN_COLOURS[name], self.view.project_local(waypoints)
            self.canvas.stroke(path, 1.4, colour, 0.8)
            self.canvas.dots(path, 3.4, BACKGROUND)
            self.canvas.dots(path, 2.4, colour)
            label = "waypoints" if len(plans) == 1 else "base" if name == "base" else "corrected"
            top = HEIGHT - 44 - 16 * (len(plans) - row)
            self.canvas.rectangle((6, top, 108, top + 16), BACKGROUND, 0.6)
            self.canvas.dots(np.array([16, top + 8]), 2.8, colour)
            self.canvas.text(25, top + 1, label)

    def _title(self) -> str:
        record = self.record
        whose = f"episode {record.episode}" + f", agent {record.agent}" * (self.sim.task.slots > 1)
        name = record.scene[-80:]
        while self.canvas.measure(f"{whose}  ·  {name}", 12) > WIDTH - 70:
            name = f"…{name[2:]}"
        return f"{whose}  ·  {name}"

    def _show_events(self, index: int) -> None:
        oldest = index - _CAPTION_SECONDS / self.sim.step_seconds
        recent = [e for e in self.record.events if oldest < e.step <= index]
        recent = [event for event in recent if event.name not in _UNCAPTIONED][-_MOST_CAPTIONS:]
        for row, event in enumerate(recent):
            (text, colour), top = self._caption(event), _TITLE_HEIGHT + 6 + 22 * row
            right = 22 + self.canvas.measure(text, 12, bold=True)
            self.canvas.rectangle((6, top, right, top + 19), BACKGROUND, 0.85)
            self.canvas.rectangle((6, top, 9, top + 19), colour)
            self.canvas.text(15, top + 2, text, colour, 12, bold=True)

    def _caption(self, event: Event) -> tuple[str, Colour]:
        if event.name == "lap_time":
            return f"lap {event.value:.2f} s", TEXT
        text = event.name.replace("_", " ")
        hits = [e.value for e in self.record.events if e.name == "hit" and e.step == event.step]
        text += f": {hits[0]}" if hits and event.name == "collision" else ""
        return text, BAD if event.name in FAULTS else GOOD if text == "goal" else ACCENT
