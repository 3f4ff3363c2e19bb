"""The instruments beside a view: what the policy saw, chose and expected, and what it earned."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from PIL import Image
from scipy.special import betaln, log_ndtr, logsumexp

from hairpin.arrays import Array, Floats, Pixels
from hairpin.config.video import HEIGHT, PANEL_WIDTH
from hairpin.render.canvas import ACCENT, BAD, COOL, DIM, GOOD, TEXT, WELL, Canvas
from hairpin.render.map_layers import RECTANGLE
from hairpin.render.views import draw_shapes
from hairpin.sim.sensors.base import Shapes

_LEFT, _RIGHT = 9, PANEL_WIDTH - 9
_MIDDLE, _ACROSS = PANEL_WIDTH / 2, _RIGHT - _LEFT
_PICTURE_TOP, _PICTURE_HEIGHT = 22, 112
_CONTROL_TOPS, _PLOT = (139, 176), (15, 32)
_VALUE_TOP, _REWARD_TOP, _ROW, _MOST_TERMS = 214, 235, 13, 8
_STEP_COLUMN = 146
_GRID = (np.arange(47) - 23) / 23.5
_WIDEST = spaces.Box(-1, 1, (2,))


class Choice(NamedTuple):
    """Sets a recorded action against the distribution that the policy had for it."""

    controls: Floats  # [2] steering and throttle, from -1 to 1
    densities: Floats | None = None  # [2, n] over even steps from -1 to 1, with a peak of 1
    parameters: tuple[str, ...] = ("", "")
    log_probability: float | None = None


def describe_action(
    action: Array,
    distribution: Mapping[str, Floats],
    levels: tuple[int, int] | None,
    bounds: spaces.Box = _WIDEST,
) -> Choice:
    """Describe one agent's action. `levels` are those of discrete steering and throttle.

    Within a continuous distribution, -1 and 1 stand for the `bounds` of the actions.
    """
    if levels is not None:
        return _describe_discrete(int(action), distribution.get("probabilities"), levels)
    controls = np.clip(action, bounds.low, bounds.high)
    low, high = bounds.low[:, None].astype(float), bounds.high[:, None].astype(float)
    at = 2 * (np.column_stack([controls, np.tile(_GRID, (2, 1))]) - low) / (high - low) - 1
    inside = np.clip(at, -1 + 2e-6, 1 - 2e-6)
    if "std" in distribution:
        mean, std = distribution["mean"][:, None], distribution["std"][:, None]
        logs = _normal_log_density(at, mean, std)
        # An action on a bound stands for all the draws that are clipped to it.
        beyond = log_ndtr((mean[:, 0] * at[:, 0] - 1) / std[:, 0])
        logs[:, 0] = np.where(np.abs(at[:, 0]) == 1, beyond, logs[:, 0])
        mean, std = low + (mean + 1) * (high - low) / 2, std * (high - low) / 2
        labels = [f"μ {m:+z.2f}  σ {s:.2f}" for m, s in zip(mean.flat, std.flat, strict=True)]  # noqa: RUF001
    elif "alpha" in distribution:
        alpha, beta = distribution["alpha"][:, None], distribution["beta"][:, None]
        logs = (alpha - 1) * np.log((1 + inside) / 2) + (beta - 1) * np.log((1 - inside) / 2)
        logs -= betaln(alpha, beta) + np.log(2)
        labels = [f"α {a:.1f}  β {b:.1f}" for a, b in zip(alpha.flat, beta.flat, strict=True)]  # noqa: RUF001
    elif "centres" in distribution:
        weights, centres, spreads = (distribution[x] for x in ("weights", "centres", "spreads"))
        each = _normal_log_density(np.arctanh(inside), centres[..., None], spreads[..., None])
        each -= np.log1p(-(inside**2))
        logs = logsumexp(each, axis=0, b=weights[:, None, None])
        # The controls of a mixture are not independent, so each takes half of the joint density.
        logs[:, 0] = logsumexp(each[..., 0].sum(axis=1), b=weights) / 2
        labels = ["", ""]
    else:
        return Choice(controls)
    densities = np.exp(logs[:, 1:] - logs[:, 1:].max(axis=1, keepdims=True))
    densities[np.abs(at[:, 1:]) > 1] = 0
    return Choice(controls, densities, tuple(labels), float(logs[:, 0].sum()))


def _normal_log_density(at: Floats, mean: Floats, std: Floats) -> Floats:
    """`scipy.stats` has this, but takes half a second to import."""
    return np.asarray(-(((at - mean) / std) ** 2) / 2 - np.log(std * np.sqrt(2 * np.pi)))


def _describe_discrete(
    action: int, probabilities: Floats | None, levels: tuple[int, int]
) -> Choice:
    chosen = np.array(divmod(action, levels[0])[::-1])
    controls = 2 * chosen / (np.array(levels) - 1) - 1
    if probabilities is None:
        return Choice(controls)
    table = probabilities.reshape(levels[::-1])
    marginals = table.sum(axis=0), table.sum(axis=1)
    nearest = [np.rint((_GRID + 1) / 2 * (count - 1)).astype(int) for count in levels]
    densities = np.array([p[at] / p.max() for p, at in zip(marginals, nearest, strict=True)])
    labels = tuple(f"p {p[index]:.2f}" for p, index in zip(marginals, chosen, strict=True))
    return Choice(controls, densities, labels, float(np.log(max(probabilities[action], 1e-30))))


class Panel:
    def __init__(self, zoom: float, sensor: str, reach: float) -> None:
        """Shapes are shown up to `reach` metres ahead."""
        self.canvas = canvas = Canvas(PANEL_WIDTH, HEIGHT, zoom)
        self.window, self.reach = Canvas(_ACROSS, _PICTURE_HEIGHT, zoom, WELL), reach
        canvas.text(_LEFT, 5, "the policy sees", DIM)
        canvas.text(_RIGHT, 5, sensor, DIM, align=1)
        for name, top in zip(("steer", "pedal"), _CONTROL_TOPS, strict=True):
            canvas.text(_LEFT, top, name, DIM)
            high, low = top + _PLOT[0], top + _PLOT[1]
            canvas.rectangle((_LEFT, high, _RIGHT, low), WELL)
            canvas.rectangle((_MIDDLE - 0.5, high, _MIDDLE + 0.5, low), DIM, 0.5)
        canvas.text(_LEFT, _VALUE_TOP, "value", DIM)
        canvas.text(_MIDDLE + 10, _VALUE_TOP, "log p", DIM)
        canvas.rectangle((_LEFT, _REWARD_TOP - 4, _RIGHT, _REWARD_TOP - 3), WELL)
        canvas.text(_LEFT, _REWARD_TOP, "reward", DIM)
        canvas.text(_STEP_COLUMN, _REWARD_TOP, "now", DIM, align=1)
        canvas.text(_RIGHT, _REWARD_TOP, "so far", DIM, align=1)
        canvas.save_backdrop()

    def show_observation(self, picture: Shapes | Pixels, size: Floats) -> None:
        """Begin a new frame with what an agent observed, whose length and width are `size`."""
        self.canvas.clear()
        window = self.window
        window.clear()
        if isinstance(picture, Shapes):
            origin = np.array([_ACROSS / 2, 0.72 * _PICTURE_HEIGHT])
            axes = np.array([(0, -1), (-1, 0)]) * (origin[1] - 3) / self.reach
            draw_shapes(window, picture, origin, axes)
            window.fill(origin + (size * RECTANGLE) @ axes, ACCENT)
        else:
            room, size = np.array(window.pixels.shape[1::-1]), np.array(picture.shape[1::-1])
            width, height = np.maximum(size * (room / size).min(), 1).astype(int).tolist()
            manner = Image.Resampling.NEAREST if width >= size[0] else Image.Resampling.BOX
            resized = np.asarray(Image.fromarray(picture).resize((width, height), manner))
            window.paste(resized, *(room - (width, height)) // 2 / window.zoom)
        self.canvas.paste(window.pixels, _LEFT, _PICTURE_TOP)

    def show_choice(self, choice: Choice | None, value: float | None) -> None:
        """There is no `choice` when the agent is moved along its log."""
        canvas, log_probability = self.canvas, choice.log_probability if choice else None
        for index, top in enumerate(_CONTROL_TOPS):
            if choice is None:
                canvas.text(_RIGHT, top, "as logged", DIM, align=1)
            else:
                self._show_control(choice, index, top)
        for right, number in ((_MIDDLE - 10, value), (_RIGHT, log_probability)):
            text, colour = ("none", DIM) if number is None else (_format_number(number), TEXT)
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
            text = _format_number(amount, 3)
            colour = DIM if not float(text) else GOOD if amount > 0 else BAD
            self.canvas.text(_STEP_COLUMN, top, text, colour, align=1)
            self.canvas.text(_RIGHT, top, _format_number(total), TEXT if total else DIM, align=1)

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
            canvas.stroke(np.stack([feet, tops], axis=1), _ACROSS / len(feet) - 1, COOL, 0.65)
        canvas.rectangle((at - 1, high, at + 1, low), colour)


def _format_number(number: float, decimals: int = 2) -> str:
    """Write a number with fewer decimals as it grows, so that it stays in its column."""
    spare = sum(abs(number) >= limit for limit in (10, 100, 1000))
    text = f"{number:+.{max(decimals - spare, 0)}f}"
    return text if float(text) else "0"
