"""Scenes as the flat arrays that kernels read. Worlds hold an index into them, never a copy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.maps.scene import Scene
from hairpin.sim.jit import Record, Records, kernel, record_type

_GRID = record_type(x="f4", y="f4", size="f4", columns="i4", rows="i4", first_cell="i8")
_MOST_CELLS = 2**18


class Table(NamedTuple):
    """The rows of all scenes. Scene `s` has those from `starts[s]` up to `starts[s + 1]`."""

    rows: Records
    starts: Ints


class Layer(NamedTuple):
    """Rows that can be looked up by place, through one grid of square cells for each scene.

    Cell `c` lists `members[cell_starts[c]:cell_starts[c + 1]]`, which are indices into `rows`.
    """

    rows: Records
    grids: Records
    cell_starts: Ints
    members: Ints


class Atlas:
    def __init__(self, scenes: Sequence[Scene]) -> None:
        self.scenes = scenes
        self.origins: Floats = np.array([origin_of(scene) for scene in scenes])

    def table(self, build: Callable[[Scene], Records]) -> Table:
        parts = [build(scene) for scene in self.scenes]
        return Table(np.concatenate(parts), _starts(parts))

    def layer(self, build: Callable[[Scene], Records], *, cell: float, reach: float) -> Layer:
        """List each row in the cells within `reach` of its segment (ax, ay)-(bx, by).

        Rows that have a point (x, y) instead are listed once, in the cell that holds it.
        """
        rows, starts = self.table(build)
        parts = [_index(part, cell, reach) for part in np.split(rows, starts[1:-1])]
        grids, counts, members = zip(*parts, strict=True)
        stacked = np.concatenate(grids)
        stacked["first_cell"] = _starts(counts)[:-1]
        cell_starts = np.append(0, np.cumsum(np.concatenate(counts))).astype(np.int32)
        indices = [part + np.int32(start) for part, start in zip(members, starts, strict=False)]
        return Layer(rows, stacked, cell_starts, np.concatenate(indices))


def origin_of(scene: Scene) -> Floats:
    """A point within the scene. Files' coordinates reach millions of metres, past float32."""
    if scene.lanes:
        return np.round(scene.lanes[len(scene.lanes) // 2].centre[0, :])
    assert scene.log is not None, "a scene has lanes or logged agents"
    return np.round(scene.log.positions[scene.log.valid][0, :2])


def _starts(parts: Sequence[Records]) -> Ints:
    return np.cumsum([0, *map(len, parts)])


def _index(rows: Records, cell: float, reach: float) -> tuple[Records, Ints, Ints]:
    """One scene's grid, the number of rows in each cell, and those rows' indices by cell."""
    points = "ax" not in (rows.dtype.names or ())
    fields = ("x", "y", "x", "y") if points else ("ax", "ay", "bx", "by")
    segments = np.column_stack([rows[name] for name in fields]).astype(np.float64)
    ends = segments.reshape(-1, 2) if len(rows) else np.zeros((1, 2))
    low, extent = ends.min(axis=0) - reach - 1, np.ptp(ends, axis=0) + 2 * reach + 2
    size = max(cell, float(np.sqrt(extent.prod() / _MOST_CELLS)))
    shape = np.ceil(extent / size).astype(int)
    grid = np.array([(*low, size, *shape, 0)], _GRID)
    counts = np.zeros(shape.prod(), np.int32)
    _list_in_cells(grid[0], segments, reach, counts, np.empty(0, np.int32))
    members = np.empty(counts.sum(), np.int32)
    _list_in_cells(grid[0], segments, reach, (counts.cumsum() - counts).astype(np.int32), members)
    return grid, counts, members


@kernel
def _list_in_cells(
    grid: Record, segments: Floats, reach: float, cursors: Ints, members: Ints
) -> None:
    """Advance each cell's cursor for every segment near it, filling `members` if it has room."""
    for index in range(len(segments)):
        ax, ay, bx, by = segments[index]
        left, bottom = cell_at(grid, min(ax, bx) - reach, min(ay, by) - reach)
        right, top = cell_at(grid, max(ax, bx) + reach, max(ay, by) + reach)
        for row in range(bottom, top + 1):
            for column in range(left, right + 1):
                x, y = grid.x + (column + 0.5) * grid.size, grid.y + (row + 0.5) * grid.size
                if project(x, y, ax, ay, bx, by)[1] <= (reach + 0.71 * grid.size) ** 2:
                    cell = row * grid.columns + column
                    if len(members):
                        members[cursors[cell]] = index
                    cursors[cell] += 1


@kernel
def project(x: float, y: float, ax: float, ay: float, bx: float, by: float) -> tuple[float, float]:
    """How far along a segment (0 to 1) its point nearest to (x, y) is, and the squared distance."""
    ex, ey, dx, dy = bx - ax, by - ay, x - ax, y - ay
    share = min(max((dx * ex + dy * ey) / (ex * ex + ey * ey + 1e-12), 0.0), 1.0)
    return share, (dx - share * ex) ** 2 + (dy - share * ey) ** 2


@kernel
def cell_at(grid: Record, x: float, y: float) -> tuple[int, int]:
    """Column and row of the cell that holds a point, or else of the nearest one."""
    column = min(max((x - grid.x) / grid.size, 0.0), grid.columns - 1)
    row = min(max((y - grid.y) / grid.size, 0.0), grid.rows - 1)
    return int(column), int(row)


@kernel
def members_of(layer: Layer, grid: Record, column: int, row: int) -> tuple[int, int]:
    """The range of `layer.members` that one cell lists."""
    cell = grid.first_cell + row * grid.columns + column
    return layer.cell_starts[cell], layer.cell_starts[cell + 1]


@kernel
def members_near(layer: Layer, scene: int, x: float, y: float) -> tuple[int, int]:
    """A range of `layer.members` that includes every row within the layer's reach of a point."""
    grid = layer.grids[scene]
    column, row = cell_at(grid, x, y)
    return members_of(layer, grid, column, row)
