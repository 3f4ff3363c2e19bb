"""From the paths that a user names to scenes."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from hairpin.config.maps import (
    NO_SCENARIO,
    ReaderSettings,
    is_built_in,
    names_donkey_scene,
    names_library,
)
from hairpin.distributed.helpers import map_with_helpers
from hairpin.errors import InputError
from hairpin.maps.cache import SceneRef, index_file
from hairpin.maps.collection import Entry, scenario_of
from hairpin.maps.generators.donkey import SCENE_NAMES, named_scene
from hairpin.maps.readers.formats import companions_of
from hairpin.maps.readers.source import MapFile, user_path
from hairpin.maps.scene import Scene, base_fingerprint
from hairpin.maps.shapes import surroundings_of

logger = logging.getLogger("hairpin")

_Entry = TypeVar("_Entry", bound=Entry)

_REASONS_SHOWN = 8
# A scenario names other files, so it is read each time, and is told by its name.
_SCENARIO_SUFFIXES = (".toml", ".xosc")
# What lies beside the maps in a folder. Any other file that gives no scene may be a damaged map.
_COMPANION = re.compile(
    r"(readme|licen[cs]e|copying|notice)(\.txt)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|html|pdf|png|jpe?g|svg|gif|mp4|py|ipynb|sh)",
    re.IGNORECASE,
)


def load_scenes(
    paths: str | Path | Iterable[str | Path], settings: ReaderSettings | None = None
) -> list[Scene]:
    """Load the scenes in files and folders, in the order given. Formats are told by content.

    A folder is searched recursively in sorted order, and its unusable files are skipped with one
    warning. `InputError` is raised for a named file or folder that gives no scene. A string such
    as `donkey:mini_monaco` names a built-in scene.
    """
    return [x if isinstance(x, Scene) else x.load() for x in index_scenes(paths, settings)]


def index_scenes(
    paths: str | Path | Iterable[str | Path], settings: ReaderSettings | None = None
) -> list[SceneRef | Scene]:
    """List what `load_scenes` would load. Only files that are new to the cache are parsed."""
    settings = settings or ReaderSettings()
    named = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not named or "" in named:
        raise InputError("No map file or folder was given.")
    refs: list[SceneRef | Scene] = []
    skipped: list[tuple[Path, str]] = []
    for name in named:
        if names_donkey_scene(name):
            refs.append(named_scene(str(name)))
            continue
        if names_library(name):
            refs += _scenario_files().open_library(str(name))
            continue
        if (path := user_path(name)).name in SCENE_NAMES and not path.exists():
            raise InputError(f"{path}: no such file or folder. Did you mean donkey:{path.name}?")
        found, problems = _index_path(path, settings)
        refs += found
        skipped += problems
    if skipped:
        logger.warning(
            "Skipped %d unusable file(s) or record(s):%s",
            len(skipped),
            _summarise_problems(skipped),
        )
    return distinguish_variants(refs)


def distinguish_variants(entries: Iterable[_Entry]) -> list[_Entry]:
    """Give maps that share their centre lines, but not their widths, a fingerprint each.

    Any other map keeps the fingerprint of its centre lines, by which stored records know it.
    """
    entries, alike = list(entries), defaultdict(list)
    for index, entry in enumerate(entries):
        alike[base_fingerprint(entry.fingerprint)].append(index)
    for indices in (each for each in alike.values() if len(each) > 1):
        marked = {index: mark_variant(entries[index], True) for index in indices}
        if len({entry.fingerprint for entry in marked.values()}) > 1:
            for index, entry in marked.items():
                entries[index] = entry
    return entries


def mark_variant(entry: _Entry, is_marked: bool) -> _Entry:
    """Give the same map with a fingerprint that takes in its surroundings, or that does not."""
    if isinstance(entry, Scene):
        return replace(entry, variant=surroundings_of(entry) * is_marked)
    if isinstance(entry, SceneRef) and entry.surroundings:
        suffix = f"~{entry.surroundings}" * is_marked
        return replace(entry, fingerprint=base_fingerprint(entry.fingerprint) + suffix)
    return entry


def unusable_files(paths: Iterable[str], settings: ReaderSettings) -> dict[str, list[str]]:
    """Name the files that `index_scenes` skips, by the cause. Texts and pictures do not count."""
    names = defaultdict(list)
    for path in (user_path(name) for name in paths if not is_built_in(name)):
        for file, cause in _index_path(path, settings)[1]:
            if not (_COMPANION.fullmatch(file.name) or cause == NO_SCENARIO):
                names[cause].append(file.name.encode(errors="replace").decode())
    return dict(names)


def _index_path(
    path: Path, settings: ReaderSettings
) -> tuple[list[SceneRef], list[tuple[Path, str]]]:
    """Return the scenes under one named path, and the skipped files or records with causes."""
    refs: list[SceneRef] = []
    problems: list[tuple[Path, str]] = []
    files = _without_companions(list(_walk(path, set())), settings)
    maps = [file for file in files if file.suffix.lower() not in _SCENARIO_SUFFIXES]
    results = map_with_helpers(partial(index_file, settings=settings), maps, "reading maps")
    indexed = dict(zip(maps, results, strict=True))
    for file in files:
        found, causes = indexed.get(file) or _scenario_files().index_scenarios(file, settings)
        refs += found
        problems += [(file, cause) for cause in causes]
    if any(map(scenario_of, refs)):
        refs, problems = _scenario_files().without_companions(refs, problems)
    if refs:
        return refs, problems
    if files == [path]:
        raise InputError(f"{path}: {problems[0][1]}")
    if not files:
        raise InputError(f"{path}: the folder has no files")
    raise InputError(
        f"{path}: no usable map among {len(files)} file(s):{_summarise_problems(problems)}"
    )


def _without_companions(files: list[Path], settings: ReaderSettings) -> list[Path]:
    """Leave out the files that are part of another's map, such as an occupancy grid's image."""
    parts: set[str] = set()
    for file in files:
        with suppress(InputError, OSError):  # Reading the file will give the cause.
            companions = companions_of(MapFile(file, settings))
            parts |= {os.path.normpath(x) for x in companions if x != file}
    return [file for file in files if os.path.normpath(file) not in parts] or files


def _scenario_files() -> ModuleType:
    """Import the readers of scenarios only when they are needed."""
    return import_module("hairpin.maps.scenarios.files")


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the visible files under `path`. Links to folders are followed, but each only once."""
    try:
        children = sorted(path.iterdir(), key=lambda child: child.name)
    except OSError:
        yield path  # a file, or else trying to read it will give the cause
        return
    if (real := path.resolve()) not in visited:
        visited.add(real)
        for child in children:
            if not child.name.startswith("."):
                yield from _walk(child, visited)


def _summarise_problems(problems: list[tuple[Path, str]]) -> str:
    """Write one line for each kind of problem, the commonest first."""
    kinds = defaultdict(list)
    for path, cause in problems:
        kinds[re.sub(r"\d+", "", cause)].append(f"{path}: {cause}")
    lines = [
        alike[0] + (f" (and {len(alike) - 1} more like it)" if len(alike) > 1 else "")
        for alike in sorted(kinds.values(), key=len, reverse=True)
    ]
    if len(lines) > _REASONS_SHOWN:
        lines[_REASONS_SHOWN:] = [f"and {len(lines) - _REASONS_SHOWN} other reason(s)"]
    return "".join(f"\n  {line}" for line in lines)
