"""Tubs, in which a Donkey car records its camera and its driver's controls: versions 1 and 2."""

import base64
import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hairpin.arrays import Floats, Ints, Pixels
from hairpin.errors import InputError
from hairpin.integrations.donkey.archives import Archive, open_archive
from hairpin.integrations.donkey.protocol import decode_image

IMAGE, ANGLE, THROTTLE = "cam/image_array", "user/angle", "user/throttle"
# The driver's own controls come first. The rest are what donkeycar's templates send to the car.
_STEERING_KEYS = ANGLE, "user/steering", "steering", "angle"
_THROTTLE_KEYS = THROTTLE, "throttle"
_SPEED_KEYS = "enc/speed", "pos/speed"
_IMAGE_SUFFIXES = ".jpg", ".jpeg", ".png"
_MANIFEST, _EXCLUDED = "manifest.json", "exclude.json"
_V1_RECORD = re.compile(r"record_(\d{1,18})\.json")
_INDEX = re.compile(rb'"_index"\s*:\s*(\d{1,18})[\s,}]')
_LONGEST_PAUSE = 10_000  # milliseconds, within one drive
_MOST_RECORDS, _MOST_TEXT, _LARGEST_CONTROL = 2_000_000, 2**30, 1.1
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError)
_VALIDATION_SHARE, _FEWEST_RECORDS = 0.1, 20
_SIGNATURE, _DIGEST_LENGTH = "tub:", 8
_DAMAGED = f"without a readable {IMAGE}, {ANGLE} and {THROTTLE}"


@dataclass(frozen=True)
class Recording:
    """Holds the usable records, in the order in which they were driven."""

    frames: Pixels
    controls: Floats
    """[n, 2] steering and throttle. Steering is positive to the left, unlike in the tub."""
    drives: Ints
    """[n] counts up with each tub, session and pause."""
    left_out: Counter[str]
    """How many other records there are, by the reason."""
    speeds: Floats
    """[n] in m/s, or NaN where none was recorded."""
    tubs: Ints
    """[n] says which of the given paths each record is from."""
    names: Sequence[str]
    """These are the names of the image files."""
    digests: Sequence[str]
    """Each identifies a record, wherever its tub is moved and whatever else is deleted from it."""
    files: Sequence[bytes]
    """These hold the images as they were stored, if no `frames` were prepared."""

    def frame(self, row: int, size: tuple[int, int] | None = None) -> Pixels:
        """Decode one of the `files` as RGB, resized to any width and height."""
        image = decode_image(self.files[row])
        assert image is not None
        return np.array(image.resize(size, Image.Resampling.BOX) if size else image)

    def summary(self) -> str:
        drives = len(set(self.drives.tolist()))
        found = f"{len(self.controls):,} records in {drives} drive{'s' * (drives != 1)}."
        return f"{found} Left out: {_format_counts(self.left_out)}." if self.left_out else found


class _Record(NamedTuple):
    image: PurePosixPath
    controls: tuple[float, float]
    session: tuple[int, PurePosixPath, str]
    milliseconds: float
    speed: float


def read_tubs(
    paths: Sequence[str | Path], prepare: Callable[[Image.Image], Pixels] | None = None
) -> Recording:
    """Each path is a folder or an archive with any number of tubs in it.

    Only what `prepare` makes of each RGB image is kept in memory, or without it the image's file.
    """

    def read_image(name: PurePosixPath, content: bytes) -> tuple[str, Any] | None:
        if (image := decode_image(content)) is None:
            return None
        digest = hashlib.sha256(name.name.encode(errors="replace") + content).digest()
        text = base64.urlsafe_b64encode(digest).decode()[:_DIGEST_LENGTH]
        return text, prepare(image) if prepare else content

    records, frames, left_out = [], [], Counter[str]()
    for number, path in enumerate(paths):
        with open_archive(Path(path).expanduser()) as archive:
            listed = list(_list_records(archive, number, left_out))
            files = archive.read(record.image for record in listed)
            images = {name: read_image(name, content) for name, content in files}
        for record in listed:
            if (frame := images.get(record.image)) is None:
                cause = "damaged" if record.image in images else "missing"
                left_out[f"whose image is {cause}"] += 1
            else:
                records.append(record)
                frames.append(frame)
    if not records:
        causes = f": there are {_format_counts(left_out)}" if left_out else ""
        raise InputError(f"No record of {', '.join(map(str, paths))} can be used{causes}.")
    breaks = [
        now.session != last.session or abs(now.milliseconds - last.milliseconds) > _LONGEST_PAUSE
        for last, now in zip([records[0], *records], records, strict=False)
    ]
    controls = np.array([record.controls for record in records], np.float32).clip(-1, 1)
    digests, kept = zip(*frames, strict=True)
    return Recording(
        np.stack(kept) if prepare else np.zeros(0, np.uint8),
        controls,
        np.cumsum(breaks),
        left_out,
        speeds=np.array([record.speed for record in records]),
        tubs=np.array([record.session[0] for record in records]),
        names=[record.image.name for record in records],
        digests=digests,
        files=() if prepare else kept,
    )


def split_records(drives: Ints, test_share: float) -> tuple[slice, slice, slice]:
    """Split records into training, validation and test, in that order in time.

    Neighbouring frames are all but the same, so a random split would test on the training data. A
    cut moves to the start of a drive if there is one near enough.
    """
    count = len(drives)
    if count < _FEWEST_RECORDS:
        raise InputError(f"{count} records are too few to learn from. It takes {_FEWEST_RECORDS}.")
    starts = np.flatnonzero(np.diff(drives)) + 1

    def cut_before(end: int, share: float) -> int:
        size = round(share * count)
        near = [int(x) for x in starts if abs(end - x - size) <= size / 2]
        return min(near, key=lambda start: abs(end - start - size), default=end - size)

    test = cut_before(count, test_share)
    validation = cut_before(test, _VALIDATION_SHARE)
    return slice(validation), slice(validation, test), slice(test, count)


def sign_records(digests: Iterable[str]) -> str:
    """Make the one signature by which a policy's `trained_on` remembers these records."""
    return _SIGNATURE + "".join(digests)


def learnt_records(signatures: Iterable[str]) -> set[str]:
    """Give the digests of all records that are signed among a policy's `trained_on`."""
    texts = [x.removeprefix(_SIGNATURE) for x in signatures if x.startswith(_SIGNATURE)]
    return {x[at : at + _DIGEST_LENGTH] for x in texts for at in range(0, len(x), _DIGEST_LENGTH)}


def _format_counts(left_out: Counter[str]) -> str:
    return "; ".join(f"{n:,} {reason}" for reason, n in left_out.items())


def _list_records(archive: Archive, number: int, left_out: Counter[str]) -> Iterator[_Record]:
    tubs = _read_texts(archive)
    if not tubs:
        raise InputError(f"{archive.path} holds no tub: it has no {_MANIFEST} or record_N.json.")
    tally, taken = count(1), set()
    for folder in sorted(tubs, key=_in_natural_order):
        texts, where = tubs[folder], archive.path / folder
        entries = (
            _read_version_2(texts, where) if _MANIFEST in texts else _read_version_1(texts, where)
        )
        images = folder / "images" if _MANIFEST in texts else folder
        for text, is_deleted in entries:
            if next(tally) > _MOST_RECORDS:
                raise InputError(f"{archive.path} has over {_MOST_RECORDS:,} records.")
            found = "deleted" if is_deleted else _parse_record(text, images, number)
            if isinstance(found, str):
                left_out[found] += 1
            elif found.image in taken:
                left_out["whose image is another's"] += 1
            else:
                taken.add(found.image)
                yield found


def _read_texts(archive: Archive) -> dict[PurePosixPath, dict[str, bytes]]:
    folders = {
        x.parent for x in archive.files if x.name == _MANIFEST or _V1_RECORD.fullmatch(x.name)
    }
    names = [x for x in archive.files if x.parent in folders and x.suffix in (".json", ".catalog")]
    if sum(archive.files[name].size for name in names) > _MOST_TEXT:
        raise InputError(f"{archive.path} has over {_MOST_TEXT >> 30} GB of records.")
    tubs: dict[PurePosixPath, dict[str, bytes]] = defaultdict(dict)
    for name, content in archive.read(names):
        tubs[name.parent][name.name] = content
    return tubs


def _in_natural_order(folder: PurePosixPath) -> str:
    """Pad numbers, so that tub_10 comes after tub_9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(folder))


def _read_version_2(texts: Mapping[str, bytes], where: Path) -> Iterator[tuple[bytes, bool]]:
    """A line that has lost its `_index` goes by its position among those of all catalogs."""
    try:
        index = json.loads(_lines(texts[_MANIFEST])[4])
        catalogs = dict.fromkeys(PureWindowsPath(each).name for each in index["paths"])
        deleted = {int(each) for each in index["deleted_indexes"]}
    except _MALFORMED as error:
        raise InputError(
            f"{where / _MANIFEST} is not a tub's manifest, which is five lines of JSON in UTF-8, "
            "the last with its paths and deleted_indexes."
        ) from error
    if missing := [name for name in catalogs if name not in texts]:
        raise InputError(f"{where} lacks {missing[0]}, which its {_MANIFEST} lists.")
    for position, line in enumerate(line for name in catalogs for line in _lines(texts[name])):
        stated = _INDEX.search(line)
        yield line, (int(stated[1]) if stated else position) in deleted


def _read_version_1(texts: Mapping[str, bytes], where: Path) -> Iterator[tuple[bytes, bool]]:
    try:
        excluded = {int(each) for each in json.loads(texts.get(_EXCLUDED, b"[]"))}
    except _MALFORMED as error:
        raise InputError(f"{where / _EXCLUDED} should be a list of record numbers.") from error
    matches = filter(None, map(_V1_RECORD.fullmatch, texts))
    for number, name in sorted((int(match[1]), match[0]) for match in matches):
        yield texts[name], number in excluded


def _lines(text: bytes) -> list[bytes]:
    return [line for line in text.splitlines() if line.strip()]


def _image_keys(fields: Mapping[str, Any]) -> list[str]:
    return [key for key, value in fields.items() if str(value).lower().endswith(_IMAGE_SUFFIXES)]


def _parse_record(text: bytes, images: PurePosixPath, number: int) -> _Record | str:
    """Return a record, or why it is left out."""
    try:
        fields: dict[str, Any] = dict(json.loads(text))
        camera = [IMAGE] if IMAGE in fields else _image_keys(fields)
        if len(camera) > 1:
            return f"with several images, of which none is called {IMAGE}"
        steering, throttle = (
            next((key for key in keys if key in fields), None)
            for keys in (_STEERING_KEYS, _THROTTLE_KEYS)
        )
        if camera and steering is None:
            return f"with no steering under any of the names {', '.join(_STEERING_KEYS)}"
        # Old tubs have the image's whole path on the car.
        image = images / PureWindowsPath(fields[camera[0]]).name
        controls = -float(fields[steering or ANGLE]), float(fields[throttle or THROTTLE])
        milliseconds = float(fields.get("_timestamp_ms") or fields.get("milliseconds") or 0)
        session = number, images, str(fields.get("_session_id"))
    except _MALFORMED:
        return _DAMAGED
    if not all(abs(value) <= _LARGEST_CONTROL for value in controls):
        return "whose controls are not from -1 to 1"
    if fields.get("user/mode") in ("local", "local_angle"):
        return "steered by an autopilot"
    speeds = (x for x in map(fields.get, _SPEED_KEYS) if isinstance(x, int | float))
    speed = next((float(x) for x in speeds if abs(x) < 1000), math.nan)
    return _Record(image, controls, session, milliseconds, speed)
