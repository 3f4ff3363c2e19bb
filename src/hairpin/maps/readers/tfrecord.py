"""The TFRecord container: a run of records, each with its length and two checksums."""

import itertools
import struct
from collections.abc import Iterator
from io import BufferedIOBase

import google_crc32c

from hairpin.errors import InputError
from hairpin.maps.readers.source import check_size

_HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of those 8 bytes
_FOOTER = struct.Struct("<I")  # the payload's checksum
HEADER_SIZE = _HEADER.size


def is_record_header(head: bytes) -> bool:
    return len(head) == _HEADER.size and _HEADER.unpack(head)[1] == _checksum(head[:8])


def read_records(stream: BufferedIOBase, max_megabytes: int) -> Iterator[bytes]:
    """Yield each verified payload. Only one is in memory at a time."""
    for number in itertools.count(1):
        header = stream.read(_HEADER.size)
        if not header:
            return
        if len(header) < _HEADER.size:
            raise InputError(f"the TFRecord is truncated in record {number}")
        if not is_record_header(header):
            raise InputError(f"the TFRecord is corrupt: record {number} fails its length checksum")
        length, _ = _HEADER.unpack(header)
        check_size(length, max_megabytes, f"record {number}")
        payload, footer = stream.read(length), stream.read(_FOOTER.size)
        if len(footer) < _FOOTER.size:
            raise InputError(f"the TFRecord is truncated in record {number}")
        if _FOOTER.unpack(footer)[0] != _checksum(payload):
            raise InputError(f"the TFRecord is corrupt: record {number} fails its checksum")
        yield payload


def _checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
