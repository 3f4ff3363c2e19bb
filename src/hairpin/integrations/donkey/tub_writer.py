"""Writing a tub of version 2, as donkeycar does."""

import io
import json
import time
from pathlib import Path
from typing import Any

import filelock
from PIL import Image

from hairpin.arrays import Pixels
from hairpin.errors import InputError
from hairpin.files import write_atomically
from hairpin.integrations.donkey.tubs import ANGLE, IMAGE, THROTTLE

_MODE = "user/mode"
_FIELDS = [[IMAGE, ANGLE, THROTTLE, _MODE], ["image_array", "float", "float", "str"]]
_MANIFEST, _LOCK = "manifest.json", ".lock"
_METADATA = {"recorded_by": "hairpin"}


class TubWriter:
    """Appends to a new tub, or to one that it wrote before. The tub is whole after each record."""

    def __init__(self, path: Path, frame_size: tuple[int, int], catalog_size: int = 1000) -> None:
        """All frames of a tub have one `frame_size`, which is their height and width."""
        self.path, self.written = path, 0
        self._metadata = _METADATA | {"frame_size": "{} x {}".format(*frame_size)}
        self._facts: dict[str, Any] = {"created_at": time.time(), "sessions": {"all_full_ids": []}}
        self._index: dict[str, Any] = {"paths": [], "current_index": 0, "deleted_indexes": []}
        self._index["max_len"] = catalog_size
        self._lengths: list[int] = []  # of the lines of the last catalog
        self._session: str | None = None
        is_tub = (path / _MANIFEST).is_file()
        if path.exists() and not is_tub and (path.is_file() or any(path.glob("[!.]*"))):
            raise InputError(f"{path} holds something other than a tub. Name a new folder.")
        if is_tub:
            self._read_manifest()  # before anything is put into somebody else's folder
        self._lock = filelock.FileLock(path / _LOCK, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise InputError(f"Another process is recording to {path}.") from error
        except OSError as error:
            raise InputError(f"Cannot write to {path}: {error.strerror}.") from error
        if is_tub:
            self._recover()

    def write(self, frame: Pixels, steering: float, throttle: float) -> int:
        """Record an RGB frame and the controls that answered it, and return the record's number.

        Positive steering is left.
        """
        number = self._index["current_index"]
        if self._session is None:
            ids = self._facts["sessions"]["all_full_ids"]
            ids.append(session := f"{time.strftime('%y-%m-%d')}_{len(ids)}")
            self._facts["sessions"] |= {"last_id": len(ids) - 1, "last_full_id": session}
            self._session = session
        if not self._index["paths"] or len(self._lengths) >= self._index["max_len"]:
            self._index["paths"].append(f"catalog_{len(self._index['paths'])}.catalog")
            self._lengths = []
            self._catalog.write_bytes(b"")
            self._write_manifests()
        name, picture = f"{number}_cam_image_array_.jpg", io.BytesIO()
        Image.fromarray(frame).save(picture, "JPEG", quality=90)
        (self.path / "images").mkdir(exist_ok=True)
        (self.path / "images" / name).write_bytes(picture.getvalue())
        record = {IMAGE: name, ANGLE: 0 - steering, THROTTLE: throttle, _MODE: "user"}
        record |= {"_index": number, "_session_id": self._session}
        record["_timestamp_ms"] = round(1000 * time.time())
        line = json.dumps(record, sort_keys=True, allow_nan=False).encode() + b"\n"
        with self._catalog.open("ab") as catalog:
            catalog.write(line)
        self._lengths.append(len(line))
        self._index["current_index"] += 1
        self.written += 1
        self._write_manifests()
        return int(number)

    def mark_deleted(self, numbers: list[int]) -> None:
        """Have readers skip these records. As in donkeycar, their files stay."""
        self._index["deleted_indexes"] += numbers
        self._write_manifests()

    def end_drive(self) -> None:
        """Say that the next record does not follow from the last, which begins a new session."""
        self._session = None

    def close(self) -> None:
        self._lock.release()

    @property
    def _catalog(self) -> Path:
        return self.path / f"catalog_{len(self._index['paths']) - 1}.catalog"

    def _read_manifest(self) -> None:
        try:
            lines = [json.loads(x) for x in (self.path / _MANIFEST).read_bytes().splitlines()]
            names, types, metadata, self._facts, self._index = lines
            fits = [names, types] == _FIELDS and metadata == self._metadata
        except ValueError:
            fits = False
        if not fits:
            raise InputError(
                f"{self.path} is a tub that Hairpin did not record with this size of frame, so it "
                "cannot be continued. Name a new folder."
            )

    def _recover(self) -> None:
        """Count the last catalog's lines, as a killed process may have left one more, or half."""
        self._read_manifest()
        lines = self._catalog.read_bytes().splitlines(keepends=True)
        self._lengths = [len(line) for line in lines if line.endswith(b"\n")]
        with self._catalog.open("r+b") as catalog:
            catalog.truncate(sum(self._lengths))
        full = (len(self._index["paths"]) - 1) * self._index["max_len"]
        self._index["current_index"] = full + len(self._lengths)
        self._write_manifests()

    def _write_manifests(self) -> None:
        own = self._catalog.with_suffix(".catalog_manifest")
        described = {"created_at": self._facts["created_at"], "path": own.name}
        described["start_index"] = self._index["current_index"] - len(self._lengths)
        files: dict[Path, list[Any]] = {
            own: [described | {"line_lengths": self._lengths}],
            self.path / _MANIFEST: [*_FIELDS, self._metadata, self._facts, self._index],
        }
        for path, lines in files.items():
            text = "".join(json.dumps(line) + "\n" for line in lines)
            write_atomically(path, text.encode(), durable=False)
