"""Copies of worlds as rows of bytes.

Kernels trust the indices in a world's state. So each row ends with a mark of its scene and a
checksum, and a row that was changed, or taken on another map, is never put back.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from hairpin.arrays import Array, Ints, Pixels
from hairpin.errors import InputError
from hairpin.maps.collection import entries_of
from hairpin.sim.jit import kernel
from hairpin.sim.step import as_array
from hairpin.sim.task import Task

_MARK, _CHECKSUM = -2, -1  # places among a row's 8-byte words


class Snapshots:
    def __init__(self, task: Task, state_arrays: tuple[Array, ...]) -> None:
        self._worlds = task.worlds
        self._parts = [array.reshape(len(array), -1).view(np.uint8) for array in state_arrays]
        self._bounds = np.cumsum([0, *(part.shape[1] for part in self._parts)])
        self._width = 8 * (-(-int(self._bounds[-1]) // 8) + 2)
        self._weights = np.random.SeedSequence(0).generate_state(self._width // 4 - 2, np.uint64)
        self._weights |= np.uint64(1)
        sizes = np.diff([table.starts for table in task.indexed_tables]).T.tolist()
        scenes = zip(entries_of(task.map_tables.scenes), sizes, strict=True)
        layout = self._bounds.tolist()
        marks = (f"{scene.fingerprint} {size} {layout}".encode() for scene, size in scenes)
        self._marks = np.frombuffer(b"".join(hashlib.sha256(x).digest()[:8] for x in marks), "u8")

    def take(self) -> Pixels:
        rows = np.zeros((len(self._worlds), self._width), np.uint8)
        np.concatenate(self._parts, axis=1, out=rows[:, : self._bounds[-1]])
        words = rows.view(np.uint64)
        words[:, _MARK] = self._marks[self._worlds["scene"]]
        words[:, _CHECKSUM] = self._checksums(rows)
        return rows

    def put(self, snapshot: ArrayLike, targets: Ints) -> None:
        """Restore `targets` from a row for each, or one for them all, or one for every world."""
        rows = np.atleast_2d(as_array(snapshot, "The snapshot"))
        if rows.dtype != np.uint8 or rows.shape[1:] != (self._width,):
            raise InputError("This is not a snapshot of a simulator with the same settings.")
        if len(rows) not in (1, len(targets)):
            if len(rows) != len(self._worlds):
                raise InputError(f"Cannot restore {len(targets)} worlds from {len(rows)} rows.")
            rows = rows[targets]
        self._check(np.require(rows, requirements=["C", "A", "W"]))
        for part, start in zip(self._parts, self._bounds, strict=False):
            part[targets] = rows[:, start : start + part.shape[1]]

    def fit(self, rows: Pixels) -> bool:
        """Return whether `rows` have these worlds' layout, and were taken on tables like theirs."""
        is_laid_out = rows.dtype == np.uint8 and rows.shape[1:] == (self._width,)
        return is_laid_out and self._are_marked(np.require(rows, requirements=["C", "A"]))

    def _check(self, rows: Pixels) -> None:
        words = rows.view(np.uint64)
        if (words[:, _CHECKSUM] != self._checksums(rows)).any():
            raise InputError("This snapshot has been changed or damaged since it was taken.")
        if not self._are_marked(rows):
            raise InputError("This snapshot comes from a simulator with other maps.")

    def _are_marked(self, rows: Pixels) -> bool:
        scenes = rows[:, : self._bounds[1]].view(self._worlds.dtype)["scene"][:, 0]
        is_known = ((scenes >= 0) & (scenes < len(self._marks))).all()
        return bool(is_known and (rows.view(np.uint64)[:, _MARK] == self._marks[scenes]).all())

    def _checksums(self, rows: Pixels) -> Ints:
        sums = np.empty(len(rows), np.uint64)
        _weigh(rows.view(np.uint32), self._weights, sums)
        return sums


@kernel
def _weigh(rows: Ints, weights: Ints, sums: Ints) -> None:
    """Sum each row with odd weights, so that a change to any one word changes the sum."""
    for row in range(len(rows)):
        total = np.uint64(0)
        for index in range(len(weights)):
            total += weights[index] * np.uint64(rows[row, index])
        sums[row] = total
