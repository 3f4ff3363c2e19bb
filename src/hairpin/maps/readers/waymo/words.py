"""Reading PufferDrive's map binaries, which consist of little-endian int32 and float32 words."""

from abc import ABC, abstractmethod
from collections.abc import Container

import numpy as np

from hairpin.arrays import Floats, Ints
from hairpin.maps.readers.limits import Limit
from hairpin.maps.scene import Scene

_WORD = 4  # bytes
_MAX_COUNT = 1_000_000  # a file that counts more of anything is taken for another kind


class MismatchError(Exception):
    """The bytes do not follow the layout being tried."""


class WordParser(ABC):
    """An attempt to read a file under one layout."""

    def __init__(self, content: bytes) -> None:
        self.entities = 0  # read so far, which tells how well the layout fits a damaged file
        self._content, self._offset, self._values = content, 0, 0

    @abstractmethod
    def parse(self) -> None:
        """Read to the end of the file, or raise MismatchError."""

    @abstractmethod
    def scene(self, name: str) -> Scene:
        """Build the scene of a file that was parsed."""

    def _skip(self, words: int) -> None:
        if words < 0 or self._offset + _WORD * words > len(self._content):
            raise MismatchError("is truncated or corrupt")
        self._offset += _WORD * words

    def _ints(self, count: int) -> Ints:
        start = self._offset
        self._skip(count)
        self._values += count
        return np.frombuffer(self._content, "<i4", count, start)

    def _floats(self, count: int) -> Floats:
        words = self._ints(count)
        if self.entities:  # before that, a large count may only mean that the layout is wrong
            Limit.VALUES.check(self._values)
        return words.view("<f4").astype(np.float64)

    def _count(self) -> int:
        if not 0 <= (count := int(self._ints(1)[0])) < _MAX_COUNT:
            raise MismatchError("is corrupt, or of an unknown layout")
        return count

    def _list(self) -> list[int]:
        """Read a count, and then that many integers."""
        values: list[int] = self._ints(self._count()).tolist()
        return values

    def _text(self, size: int) -> str:
        """Read a name that is padded with zeros to `size` bytes."""
        return self._ints(size // _WORD).tobytes().partition(b"\0")[0].decode(errors="replace")

    def _check_type(self, type: int, known: Container[object]) -> None:
        if type not in known:
            raise MismatchError(
                f"has the unknown type {type} at entity {self.entities}, "
                "or is corrupt or of an unknown layout"
            )

    def _next_is(self, tag: bytes) -> bool:
        return self._content.startswith(tag, self._offset)

    def _entity_read(self, objects: int, features: int) -> None:
        """Check the limits, given how many objects and map features there are by now."""
        self.entities += 1
        Limit.OBJECTS.check(objects)
        Limit.FEATURES.check(features)
        Limit.VALUES.check(self._values)

    def _end(self, *appendices: bytes) -> None:
        """Require the end of the file, or the tag of an appendix that is not needed."""
        if self._offset != len(self._content) and not any(map(self._next_is, appendices)):
            raise MismatchError("has extra bytes at its end, or is of an unknown layout")
