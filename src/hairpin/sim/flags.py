"""Keeping track of which agents act, end and begin, in kernels, which release the GIL.

Most slots of traffic are idle, and even a glance at each one's records would take long.
"""

from typing import NamedTuple

import numpy as np

from hairpin.arrays import Array, Bools, Ints, Pixels
from hairpin.sim.jit import Records, kernel
from hairpin.sim.state import HIT_NAMES

_HIT_NAMES = np.array(HIT_NAMES)
_HIT_LETTERS = _HIT_NAMES.view(np.uint32).reshape(len(HIT_NAMES), -1)


class Flags(NamedTuple):
    """These are copies [worlds, slots] of what is in the bodies and the report."""

    active: Bools
    fresh: Bools
    terminated: Bools
    truncated: Bools
    hits: Ints  # [worlds, slots, letters] the name of what each hit, in UTF-32

    def within(self, span: slice) -> "Flags":
        return Flags._make(each[span] for each in self)

    def name_hits(self) -> Array:
        """Return a view [agents] of `hits` as strings."""
        return self.hits.view(_HIT_NAMES.dtype).ravel()


def allocate_flags(worlds: int, slots: int) -> Flags:
    active, fresh, terminated, truncated = np.zeros((4, worlds, slots), bool)
    hits = np.zeros((worlds, slots, _HIT_LETTERS.shape[1]), np.uint32)
    return Flags(active, fresh, terminated, truncated, hits)


@kernel
def begin_step(report: Pixels, flags: Flags, acting: Ints, acted: int) -> int:
    """Clear the `report` [agents, bytes] and the flags of the first `acted` agents in `acting`.

    Then list there the agents that are active, and count them. It has room for one more than all.
    """
    slots = flags.active.shape[1]
    for agent in acting[:acted]:
        report[agent, :] = 0
        row, column = np.uint32(agent) // np.uint32(slots), np.uint32(agent) % np.uint32(slots)
        flags.terminated[row, column] = flags.truncated[row, column] = False
        flags.hits[row, column, :] = 0
    count = np.uint64(0)
    for w in range(len(flags.active)):
        for slot in range(slots):
            acting[count] = w * slots + slot
            count += np.uint64(flags.active[w, slot])
    return int(np.int64(count))


@kernel
def end_step(
    report: Records, flags: Flags, with_terminated: bool, last: Bools, finished: Bools
) -> tuple[bool, bool]:
    """Update the flags, and mark the agents whose `last` observation is due and `finished` worlds.

    Return whether there are any of each.
    """
    any_last = any_finished = False
    for w in range(len(report)):
        finished[w] = True
        for slot in range(report.shape[1]):
            if flags.active[w, slot]:
                row = report[w, slot]
                flags.terminated[w, slot], flags.truncated[w, slot] = row.terminated, row.truncated
                ended = row.terminated or row.truncated
                flags.active[w, slot], flags.fresh[w, slot] = not ended, False
                for letter in range(flags.hits.shape[2] if row.hit else 0):
                    flags.hits[w, slot, letter] = _HIT_LETTERS[row.hit, letter]
                last[w, slot] = ended if with_terminated else row.truncated
                finished[w] &= ended
                any_last |= last[w, slot]
        any_finished |= finished[w]
    return any_last, any_finished


@kernel
def note_starts(bodies: Records, flags: Flags, starting: Bools) -> bool:
    """Flag the agents of the `starting` worlds, and unmark those that have any. Say if all have."""
    all_have = True
    for w in range(len(starting)):
        if starting[w]:
            for slot in range(flags.active.shape[1]):
                flags.active[w, slot] = flags.fresh[w, slot] = bodies[w, slot].active
                starting[w] &= not bodies[w, slot].active
            all_have &= not starting[w]
    return all_have
