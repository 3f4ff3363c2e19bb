"""A tub's frames, with the human's and a policy's steering drawn on each."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Pixels
from hairpin.config.sim.sensors import FrameView
from hairpin.integrations.donkey.tubs import Recording
from hairpin.render.canvas import ACCENT, BACKGROUND, BAD, COOL, DIM, TEXT, WELL, Canvas
from hairpin.render.encoding import write_video

_RATE = 20  # frames a second, as in donkeycar's loop
_WIDTH, _HEIGHT, _TOP, _TRACE = 480, 360, 40, 80  # pixels: the frame, and the strips around it
_FULL_LOCK = np.radians(50)  # by how much a line leans
_DRIVERS = ("human", COOL), ("policy", ACCENT)


class Clip(NamedTuple):
    rows: slice
    is_seen: bool
    steering_error: float


def render_tub(
    path: Path,
    recording: Recording,
    controls: Floats,
    clips: Sequence[Clip],
    view: FrameView | None,
    seconds: float | None = None,
) -> None:
    """Show the clips in turn, for at most `seconds`. `controls` [records, 2] are the policy's."""
    both = np.stack([recording.controls, controls], axis=1)

    def frames() -> Iterator[Pixels]:
        canvas = Canvas(_WIDTH, _TOP + _HEIGHT + _TRACE, 1)
        for number, clip in enumerate(clips, 1):
            _draw_backdrop(canvas, clip, f"Stretch {number} of {len(clips)}", both[clip.rows, :, 0])
            for row in range(clip.rows.start, clip.rows.stop):
                canvas.clear()
                canvas.paste(recording.frame(row, (_WIDTH, _HEIGHT)), 0, _TOP)
                _draw_band(canvas, view)
                _draw_controls(canvas, both[row])
                canvas.text(8, 23, recording.names[row][-64:], DIM)
                x = _WIDTH * (row - clip.rows.start) / max(clip.rows.stop - clip.rows.start - 1, 1)
                canvas.stroke(np.array([(x, _TOP + _HEIGHT), (x, canvas.height)]), 1, TEXT)
                yield canvas.pixels

    write_video(path, islice(frames(), max(round(seconds * _RATE), 1) if seconds else None), _RATE)


def _draw_backdrop(canvas: Canvas, clip: Clip, title: str, steering: Floats) -> None:
    """Draw the heading, and the stretch's steering [n, 2] over time, with left upwards."""
    canvas.rectangle((0, 0, canvas.width, canvas.height), BACKGROUND)
    canvas.text(8, 4, f"{title}: steering error {clip.steering_error:.2f}", size=13, bold=True)
    canvas.text(_WIDTH - 8, 5, "open loop", DIM, 12, align=1)
    if clip.is_seen:
        canvas.text(_WIDTH - 8, 22, "trained on", BAD, 12, align=1, bold=True)
    middle, times = canvas.height - _TRACE / 2, np.linspace(0, _WIDTH, len(steering))
    canvas.stroke(np.array([(0, middle), (_WIDTH, middle)]), 2, WELL)
    for values, (_, colour) in zip(steering.T, _DRIVERS, strict=True):
        canvas.stroke(np.column_stack([times, middle - 0.45 * _TRACE * values]), 1.5, colour)
    canvas.text(4, canvas.height - _TRACE + 2, "left", DIM, 10)
    canvas.text(4, canvas.height - 14, "right", DIM, 10)
    canvas.save_backdrop()


def _draw_band(canvas: Canvas, view: FrameView | None) -> None:
    """Dim the rows that the policy does not see."""
    if view is not None:
        rows = np.array([view.top, view.top + view.rows * view.block_height])
        top, bottom = _TOP + _HEIGHT * rows / view.frame_height
        canvas.rectangle((0, _TOP, _WIDTH, top), BACKGROUND, 0.5)
        canvas.rectangle((0, bottom, _WIDTH, _TOP + _HEIGHT), BACKGROUND, 0.5)


def _draw_controls(canvas: Canvas, controls: Floats) -> None:
    """Draw a line that leans with each driver's steering, from `controls` [2 drivers, 2]."""
    foot = np.array([_WIDTH / 2, _TOP + _HEIGHT - 4])
    for index, (name, colour) in enumerate(_DRIVERS):
        steering, throttle = controls[index]
        lean = _FULL_LOCK * steering
        line = np.array([foot, foot - 0.45 * _HEIGHT * np.array([np.sin(lean), np.cos(lean)])])
        canvas.stroke(line, 8 - 2 * index, BACKGROUND, 0.7)
        canvas.stroke(line, 6 - 2 * index, colour)
        x, y = 8 + index * (_WIDTH - 16), _TOP + _HEIGHT - 20
        label = f"{name}, throttle {throttle:z.2f}"
        left = x - index * canvas.measure(label, 12, True)
        canvas.rectangle(
            (left - 4, y - 1, left + canvas.measure(label, 12, True) + 4, y + 16), BACKGROUND, 0.8
        )
        canvas.text(left, y, label, colour, 12, bold=True)
