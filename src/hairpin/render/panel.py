"""The instruments beside a view: what the policy saw, chose and expected, and what it earned."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from hairpin.arrays import Pixels
from hairpin.config.video import HEIGHT, PANEL_WIDTH
from hairpin.render.canvas import ACCENT, BAD, COOL, DIM, GOOD, TEXT, WELL, Canvas, box_corners
from hairpin.render.choices import Choice
from hairpin.render.observations import Shapes
from hairpin.sim.jit import Record

_LEFT, _RIGHT = 9, PANEL_WIDTH - 9
_MIDDLE, _ACROSS = PANEL_WIDTH / 2, _RIGHT - _LEFT
_SEEN_TOP, _SEEN_HEIGHT = 22, 112
_CONTROL_TOPS, _PLOT = (139, 176), (15, 32)
_VALUE_TOP, _REWARD_TOP, _ROW, _MOST_TERMS = 214, 235, 13, 8
_STEP_COLUMN = 146


class Panel:
    def __init__(self, zoom: float, sensor: str, reach: float) -> None:
        """Shapes are shown up to `reach` metres ahead."""
        self.canvas = canvas = Canvas(PANEL_WIDTH, HEIGHT, zoom)
        self.window, self.reach = Canvas(_ACROSS, _SEEN_HEIGHT, zoom, WELL), reach
        canvas.text(_LEFT, 5, "the policy sees", DIM)
        canvas.text(_RIGHT, 5, sensor, DIM, align=1)
        for name, top in zip(("steer", "pedal"), _CONTROL_TOPS, strict=True):
            canvas.text(_LEFT, top, name, DIM)
            canvas.rectangle((_LEFT, top + _PLOT[0], _RIGHT, top + _PLOT[1]), WELL)
            canvas.rectangle(
                (_MIDDLE - 0.5, top + _PLOT[0], _MIDDLE + 0.5, top + _PLOT[1]), DIM, 0.5
            )
        canvas.text(_LEFT, _VALUE_TOP, "value", DIM)
        canvas.text(_MIDDLE + 10, _VALUE_TOP, "log p", DIM)
        canvas.rectangle((_LEFT, _REWARD_TOP - 4, _RIGHT, _REWARD_TOP - 3), WELL)
        canvas.text(_LEFT, _REWARD_TOP, "reward", DIM)
        canvas.text(_STEP_COLUMN, _REWARD_TOP, "now", DIM, align=1)
        canvas.text(_RIGHT, _REWARD_TOP, "so far", DIM, align=1)
        canvas.keep()

    def show_seen(self, seen: Shapes | Pixels, body: Record) -> None:
        """Begins a new frame."""
        self.canvas.clear()
        window = self.window
        window.clear()
        if isinstance(seen, Shapes):
            origin = np.array([_ACROSS / 2, 0.72 * _SEEN_HEIGHT])
            axes = np.array([(0, -1), (-1, 0)]) * (origin[1] - 3) / self.reach
            seen.draw(window, origin, axes)
            own = box_corners(np.array([(0, 0, 1, 0, body["length"], body["width"])]))
            window.quads(origin + own @ axes, ACCENT)
        else:
            room, size = np.array(window.pixels.shape[1::-1]), np.array(seen.shape[1::-1])
            width, height = np.maximum(size * (room / size).min(), 1).astype(int).tolist()
            manner = Image.Resampling.NEAREST if width >= size[0] else Image.Resampling.BOX
            picture = np.asarray(Image.fromarray(seen).resize((width, height), manner))
            window.paste(picture, *(room - (width, height)) // 2 / window.zoom)
        self.canvas.paste(window.pixels, _LEFT, _SEEN_TOP)

    def show_choice(self, choice: Choice | None, value: float | None) -> None:
        """There is no `choice` when the agent is moved along its log."""
        canvas, log_probability = self.canvas, choice.log_probability if choice else None
        for index, top in enumerate(_CONTROL_TOPS):
            if choice is None:
                canvas.text(_RIGHT, top, "as logged", DIM, align=1)
            else:
                self._show_control(choice, index, top)
        for right, number in ((_MIDDLE - 10, value), (_RIGHT, log_probability)):
            text, colour = ("none", DIM) if number is None else (_figure(number), TEXT)
            canvas.text(right, _VALUE_TOP, text, colour, align=1)

    def show_rewards(self, now: Mapping[str, float], so_far: Mapping[str, float]) -> None:
        """Terms keep their order. Of too many, those that have mattered least share a row."""
        names = list(so_far)
        if len(names) > _MOST_TERMS:
            largest = sorted(names, key=lambda name: -abs(so_far[name]))[: _MOST_TERMS - 1]
            names = [name for name in names if name in largest]
        rows = [(name.replace("_", " ")[:15], now[name], so_far[name]) for name in names]
        if rest := [name for name in so_far if name not in names]:
            sums = sum(now[name] for name in rest), sum(so_far[name] for name in rest)
            rows.append((f"{len(rest)} others", *sums))
        for row, (name, amount, total) in enumerate(rows, start=1):
            top = _REWARD_TOP + 1 + row * _ROW
            self.canvas.text(_LEFT, top, name)
            text = _figure(amount, 3)
            colour = DIM if not float(text) else GOOD if amount > 0 else BAD
            self.canvas.text(_STEP_COLUMN, top, text, colour, align=1)
            self.canvas.text(_RIGHT, top, _figure(total), TEXT if total else DIM, align=1)

    def _show_control(self, choice: Choice, index: int, top: float) -> None:
        canvas, control = self.canvas, float(choice.controls[index])
        reach = _ACROSS / 2 * (1 if index else -1)  # positive steering is to the left
        colour = ACCENT if index == 0 else GOOD if control >= 0 else BAD
        canvas.text(_LEFT + 72, top, f"{control:+z.2f}", colour, align=1)
        canvas.text(_RIGHT, top, choice.parameters[index], align=1)
        high, low, at = top + _PLOT[0], top + _PLOT[1], _MIDDLE + control * (reach * 0.99)
        if choice.densities is None:
            canvas.rectangle((_MIDDLE, high + 4, at, low - 4), colour, 0.5)
        else:
            heights = choice.densities[index]
            feet = np.full((len(heights), 2), low, float)
            feet[:, 0] = _MIDDLE + reach * ((2 * np.arange(len(feet)) + 1) / len(feet) - 1)
            tops = feet - heights[:, None] * (0, low - high - 1)
            canvas.segments(feet, tops, _ACROSS / len(feet) - 1, COOL, 0.65)
        canvas.rectangle((at - 1, high, at + 1, low), colour)


def _figure(number: float, decimals: int = 2) -> str:
    """With fewer decimals as it grows, so that it stays in its column."""
    spare = sum(abs(number) >= limit for limit in (10, 100, 1000))
    text = f"{number:+.{max(decimals - spare, 0)}f}"
    return text if float(text) else "0"
