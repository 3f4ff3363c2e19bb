"""An agent's observation, turned back into the picture or the shapes that it stands for."""

from dataclasses import dataclass, field

import numpy as np

from hairpin.arrays import Floats, Pixels
from hairpin.render.canvas import ACCENT, BAD, COOL, GOOD, TEXT, Canvas, box_corners
from hairpin.sim.jit import Record
from hairpin.sim.sensors.vector import traffic as traffic
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation

_PIECE_COLOURS = np.array([TEXT, (92, 102, 120), BAD], np.uint8)  # paint, lane, edge


@dataclass(frozen=True)
class Shapes:
    """In metres ahead of the agent and to its left."""

    rays: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """[n, 2] where each ends."""
    others: Floats = field(default_factory=lambda: np.empty((0, 6)))
    """[n, 6] road users, as for `box_corners`."""
    way: Floats = field(default_factory=lambda: np.empty((0, 2)))
    """[n, 2] points of the road ahead."""
    pieces: Floats = field(default_factory=lambda: np.empty((0, 2, 2)))
    """[n, 2, 2] the ends of pieces of road."""
    piece_colours: Pixels = field(default_factory=lambda: _PIECE_COLOURS)

    def draw(self, canvas: Canvas, origin: Floats, axes: Floats) -> None:
        """`axes` [2, 2] are a metre ahead and a metre to the left, on the canvas."""
        if len(self.pieces):
            ends = origin + self.pieces @ axes
            canvas.segments(ends[:, 0], ends[:, 1], 1.0, self.piece_colours, 0.9)
        if len(self.rays):
            ends = origin + self.rays @ axes
            canvas.segments(origin, ends, 0.8, ACCENT, 0.3)
            canvas.segments(ends - (1, 0), ends + np.array([1, 0]), 2.0, ACCENT)
        if len(self.others):
            corners = origin + box_corners(self.others) @ axes
            onward = corners[:, [1, 2, 3, 0]]
            canvas.segments(corners.reshape(-1, 2), onward.reshape(-1, 2), 1.2, COOL)
        for point in origin + self.way @ axes:
            canvas.dot(point, 1.8, GOOD)


def decode(sim: Simulator, obs: Observation, body: Record) -> Shapes | Pixels:
    """`obs` is that of one agent, whose `body` gives only its size."""
    seen = sim.sensors[0].picture(obs, float(body["length"]), float(body["width"]))
    if isinstance(seen, np.ndarray):
        return seen
    return Shapes(*seen[:4], _PIECE_COLOURS[seen.segment_kinds])
