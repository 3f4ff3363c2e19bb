"""One frame of a driving video: a chase view, what the policy saw, the map and the controls."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hairpin.arrays import Floats, Pixels
from hairpin.evaluation.records import EpisodeRecord
from hairpin.sim.sensors.camera import Camera, CameraSettings
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation

_HEIGHT, _CHASE_WIDTH, _PANEL_WIDTH, _MARGIN = 432, 560, 208, 16
_BACKGROUND, _DIM, _TEXT = (22, 25, 31), (128, 136, 150), (236, 238, 242)
_GOOD, _BAD, _ACCENT = (84, 200, 120), (240, 84, 72), (250, 190, 30)
_Box = tuple[int, int, int, int]
_LEFT, _RIGHT = _CHASE_WIDTH + _MARGIN, _CHASE_WIDTH + _PANEL_WIDTH - _MARGIN
_SEEN_BOX: _Box = (_LEFT, 30, _RIGHT, 162)
_MAP_BOX: _Box = (_LEFT, 286, _RIGHT, _HEIGHT - _MARGIN)


class Dashboard:
    """Draws one recorded agent while `sim`, which has a single world, replays its episode."""

    def __init__(self, sim: Simulator, record: EpisodeRecord) -> None:
        self.sim, self.record = sim, record
        length = sim.settings.car.length
        chase = CameraSettings(
            height=_HEIGHT,
            width=_CHASE_WIDTH,
            field_of_view=1.35,
            mount_x=-1.8 * length,
            mount_z=0.85 * length,
            pitch=0.2,
        )
        self.camera = Camera(sim.task, chase)
        lane = sim.scenes[0].lanes[0]
        self.low, self.high = lane.centre.min(axis=0), lane.centre.max(axis=0)
        self.backdrop = Image.new("RGB", (_CHASE_WIDTH + _PANEL_WIDTH, _HEIGHT), _BACKGROUND)
        draw = ImageDraw.Draw(self.backdrop)
        outline = np.vstack([lane.centre, lane.centre[: int(lane.closed)]])
        draw.line(self._on_map(outline).ravel().tolist(), _DIM, 3, "curve")
        draw.text((_LEFT, 10), f"what the policy sees: {sim.settings.sensor}", _DIM, _font(12))
        draw.text((_LEFT, 216), "steering", _DIM, _font(12))
        draw.text((_LEFT, 248), "brake and throttle", _DIM, _font(12))

    def frame(self, obs: Observation, step: int) -> Pixels:
        """The world as it is before action number `step`."""
        agent, image = self.record.agent, self.backdrop.copy()
        image.paste(Image.fromarray(self.camera.photograph()[agent]))
        draw = ImageDraw.Draw(image, "RGBA")
        self._draw_seen(image, draw, obs[self.sim.settings.sensor][agent])
        speed = float(self.sim.task.bodies[0, agent]["speed"])
        draw.text((_LEFT, 172), f"{speed:.1f} m/s", _TEXT, _font(28))
        steering, throttle = np.clip(self.record.actions[step], -1, 1)
        _draw_bar(draw, 234, -steering, _ACCENT)
        _draw_bar(draw, 266, throttle, _GOOD if throttle > 0 else _BAD)
        x, y = self._on_map(self.sim.poses()[agent, :2])
        draw.ellipse((x - 5, y - 5, x + 5, y + 5), _BAD, _TEXT)

        draw.rectangle((0, 0, _CHASE_WIDTH - 1, 29), (*_BACKGROUND, 170))
        title = f"{self.record.scene[:28]}   episode {self.record.episode}"
        draw.text((10, 7), title, _TEXT, _font(14))
        laps = [e.value for e in self.record.events if e.name == "lap_time" and e.step < step]
        clock = f"last lap {laps[-1]:.1f} s   " if laps else ""
        clock += f"{step * self.sim.step_seconds:.1f} s"
        draw.text((_CHASE_WIDTH - 10, 7), clock, _TEXT, _font(14), anchor="ra")
        return np.asarray(image)

    def with_outcome(self, frame: Pixels) -> Pixels:
        image = Image.fromarray(frame)
        draw = ImageDraw.Draw(image, "RGBA")
        hits = [f": {event.value}" for event in self.record.events if event.name == "hit"]
        text = self.record.outcome.replace("_", " ")
        text += hits[-1] if self.record.outcome == "collision" else ""
        draw.rectangle((0, 70, _CHASE_WIDTH - 1, 130), (*_BACKGROUND, 200))
        colour = _GOOD if self.record.success else _BAD
        draw.text((_CHASE_WIDTH / 2, 100), text, colour, _font(34), anchor="mm")
        return np.asarray(image)

    def _draw_seen(self, image: Image.Image, draw: ImageDraw.ImageDraw, seen: Floats) -> None:
        left, top, right, bottom = _SEEN_BOX
        if seen.ndim == 3:
            scale = min((right - left) / seen.shape[1], (bottom - top) / seen.shape[0])
            size = max(round(seen.shape[1] * scale), 1), max(round(seen.shape[0] * scale), 1)
            image.paste(Image.fromarray(seen).resize(size, Image.Resampling.NEAREST), (left, top))
            return
        # Reversed, since rays run from right to left.
        middle, columns = (top + bottom) / 2, np.linspace(right, left, len(seen))
        for column, value in zip(columns, np.clip(seen, -1, 1), strict=True):
            draw.line((column, middle, column, middle - value * (bottom - top) / 2), _ACCENT, 2)

    def _on_map(self, points: Floats) -> Floats:
        left, top, right, bottom = _MAP_BOX
        scale = ((right - left, bottom - top) / np.maximum(self.high - self.low, 1e-6)).min()
        offsets = (points - (self.low + self.high) / 2) * (scale, -scale)
        return np.asarray(offsets + np.array([left + right, top + bottom]) / 2)


def _draw_bar(
    draw: ImageDraw.ImageDraw, top: int, value: float, colour: tuple[int, int, int]
) -> None:
    middle = (_LEFT + _RIGHT) / 2
    start, end = sorted([middle, middle + value * (_RIGHT - middle)])
    draw.rectangle((_LEFT, top, _RIGHT, top + 7), (52, 58, 70))
    draw.rectangle((start, top, end, top + 7), colour)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
