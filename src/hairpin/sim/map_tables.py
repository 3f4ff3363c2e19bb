"""Map tables: scenes as the flat arrays that kernels read. Worlds hold only an index into them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike

from hairpin.arrays import Array, Bools, Floats, Ints
from hairpin.distributed.helpers import map_with_helpers
from hairpin.garbage import paused_collector
from hairpin.maps.collection import Entry, Routed, entries_of, load_entry
from hairpin.maps.scene import Scene
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type, view_kernel
from hairpin.sim.kernel_cache import open_cache

_GRID = record_type(x="f4", y="f4", size="f4", columns="i4", rows="i4", first_cell="i8")
_MOST_CELLS = 2**18
Build = Callable[[Scene], Records]


class Table(NamedTuple):
    """A table has the rows of all scenes: for scene `s`, `rows[starts[s] : starts[s + 1]]`."""

    rows: Records
    starts: Ints


class Layer(NamedTuple):
    """A layer is a table that can be searched by place, through a grid for each scene.

    Cell `c` lists `members[cell_starts[c]:cell_starts[c + 1]]`, which are indices into `rows`.
    """

    rows: Records
    starts: Ints
    grids: Records
    cell_starts: Ints
    members: Ints


class MapTables:
    """This builds the tables of a list of scenes, and caches those of scenes from files."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self.scenes = scenes
        self._entries = [x.town if isinstance(x, Routed) else x for x in entries_of(scenes)]
        self.origins: Floats = self.table(origin_of, np.dtype(float)).rows.reshape(-1, 2)

    def table(self, build: Build, dtype: np.dtype[Any]) -> Table:
        """Stack the rows that `build` makes of each scene."""
        built = self._load_all(_recipe(build), partial(_build_table, build), [dtype])
        parts = [part for (part,) in built]
        return Table(_concatenate(parts, dtype), _starts(parts))

    def layer(
        self,
        build: Build,
        dtype: np.dtype[Any],
        *,
        cell: float,
        reach: float,
        listed: Callable[[Records], Bools] | None = None,
    ) -> Layer:
        """List each row, or each `listed` one, in the cells within `reach` of (ax, ay)-(bx, by).

        Rows that have a point (x, y) instead are listed once, in the cell that holds it.
        """
        arrays = partial(_build_layer, build, cell, float(reach), listed)
        recipe, types = f"{_recipe(build)} {cell} {reach}", (dtype, _GRID, np.int32, np.int32)
        rows, grids, counts, members = zip(*self._load_all(recipe, arrays, types), strict=True)
        starts, stacked = _starts(rows), _concatenate(grids, _GRID)
        stacked["first_cell"] = _starts(counts)[:-1]
        cell_starts = np.cumsum(np.concatenate([np.zeros(1, np.int32), *counts]), dtype=np.int32)
        indices = [part + np.int32(start) for part, start in zip(members, starts, strict=False)]
        all_rows = _concatenate(rows, dtype)
        return Layer(all_rows, starts, stacked, cell_starts, np.concatenate(indices))

    def _load_all(
        self, recipe: str, build: Callable[[Scene], list[Records]], types: Sequence[DTypeLike]
    ) -> list[Sequence[Records]]:
        """Return each scene's arrays. A town is built once for all of its routes."""
        entries = list(dict.fromkeys(self._entries))
        work = partial(load_or_build, recipe=recipe, build=build, types=types)
        # Scenes that are in memory are never cached, so no helper can build them.
        built: dict[Entry, Sequence[Array]] = {x: work(x) for x in entries if isinstance(x, Scene)}
        stored = [x for x in entries if x not in built]
        with paused_collector():
            built.update(zip(stored, map_with_helpers(work, stored, "preparing maps"), strict=True))
        return [built[entry] for entry in self._entries]


def _build_table(build: Build, scene: Scene) -> list[Records]:
    return [build(scene)]


def _build_layer(
    build: Build,
    cell: float,
    reach: float,
    listed: Callable[[Records], Bools] | None,
    scene: Scene,
) -> list[Records]:
    rows = build(scene)
    chosen = np.arange(len(rows)) if listed is None else np.flatnonzero(listed(rows))
    grid, counts, members = _build_grid(rows[chosen], cell, reach)
    return [rows, grid, counts, chosen[members].astype(np.int32)]


def _recipe(build: Build) -> str:
    if isinstance(build, partial):
        return f"{_recipe(build.func)} {build.keywords}"
    return f"{build.__module__}.{build.__qualname__}"


def _concatenate(parts: Sequence[Records], dtype: np.dtype[Any]) -> Records:
    """Concatenate as bytes, since NumPy copies records field by field."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(dtype)


def origin_of(scene: Scene) -> Floats:
    """Return a point [2] in the scene. Files' coordinates are too large for float32."""
    if scene.lanes:
        return np.round(scene.lanes[len(scene.lanes) // 2].centre[0, :])
    assert scene.log is not None, "a scene has lanes or logged agents"
    return np.round(scene.log.positions[scene.log.valid][0, :2])


def split_segments(starts: Floats, steps: Floats, counts: Ints) -> tuple[Floats, Ints]:
    """Cut segments into `counts` equal pieces each. Return the pieces' middles and segments."""
    owners = np.repeat(np.arange(len(steps)), counts)
    shares = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners] + 0.5) / counts[owners]
    return starts[owners] + shares[:, None] * steps[owners], owners


def _starts(parts: Sequence[Records]) -> Ints:
    return np.cumsum([0, *map(len, parts)])


def _build_grid(rows: Records, cell: float, reach: float) -> tuple[Records, Ints, Ints]:
    """Return one scene's grid, the number of rows in each cell, and their indices by cell."""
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


@view_kernel
def rows_of(table: Table | Layer, scene: int) -> Records:
    return table.rows[table.starts[scene] : table.starts[scene + 1]]


@inlined
def project(x: float, y: float, ax: float, ay: float, bx: float, by: float) -> tuple[float, float]:
    """Return where on a segment (0 to 1) it is nearest to (x, y), and the squared distance."""
    ex, ey, dx, dy = bx - ax, by - ay, x - ax, y - ay
    share = min(max((dx * ex + dy * ey) / (ex * ex + ey * ey + 1e-12), 0.0), 1.0)
    return share, (dx - share * ex) ** 2 + (dy - share * ey) ** 2


@inlined
def cell_at(grid: Record, x: float, y: float) -> tuple[int, int]:
    """Return the column and row of the cell that holds a point, or else of the nearest one."""
    column = min(max((x - grid.x) / grid.size, 0.0), grid.columns - 1)
    row = min(max((y - grid.y) / grid.size, 0.0), grid.rows - 1)
    return int(column), int(row)


@inlined
def members_of(layer: Layer, grid: Record, column: int, row: int) -> tuple[int, int]:
    """Return the range of `layer.members` that one cell lists."""
    cell = grid.first_cell + row * grid.columns + column
    return layer.cell_starts[cell], layer.cell_starts[cell + 1]


@inlined
def members_near(layer: Layer, scene: int, x: float, y: float) -> tuple[int, int]:
    """Return a range of `layer.members` with every row within the layer's reach of a point."""
    grid = layer.grids[scene]
    column, row = cell_at(grid, x, y)
    return members_of(layer, grid, column, row)


def load_or_build(
    entry: Entry, recipe: str, build: Callable[[Scene], Sequence[Array]], types: Sequence[DTypeLike]
) -> Sequence[Array]:
    """Return the flat arrays of `types` that `build` makes of a scene, cached under `recipe`."""
    if isinstance(entry, Scene):
        return build(load_entry(entry))
    cache, key = open_cache("tables"), f"{entry.identity} {recipe}"
    if (content := cache.read(key)) is not None:
        stored = safetensors.numpy.load(content)
        return [stored[str(index)].view(dtype) for index, dtype in enumerate(types)]
    arrays = build(load_entry(entry))
    parts = {str(index): np.frombuffer(x.tobytes(), np.uint8) for index, x in enumerate(arrays)}
    cache.write(key, safetensors.numpy.save(parts))
    return arrays
