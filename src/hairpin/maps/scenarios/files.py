"""Reading scenario files, and those of the built-in library."""

from importlib import resources
from pathlib import Path
from typing import TypeVar

from hairpin.config.base import validate
from hairpin.config.maps import LIBRARY, NO_SCENARIO, ReaderSettings
from hairpin.config.scenario import Scenario
from hairpin.config.toml_files import path_in, read_toml
from hairpin.errors import InputError, suggest
from hairpin.maps.cache import SceneRef
from hairpin.maps.scenarios.stage import Staged, stage_on_each_road

CATALOG = "it is a catalog of OpenSCENARIO, which scenarios refer to"
_Entry = TypeVar("_Entry")
_FOLDER = resources.files(__package__) / "library"


def library_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _FOLDER.iterdir())


def open_library(source: str) -> list[Staged]:
    """Return the scenario that `scenario:NAME` names, or for `scenario:all` every one."""
    name, names = source.removeprefix(LIBRARY).replace("_", "-"), library_names()
    if name not in (*names, "all"):
        raise InputError(f"There is no {source[:80]}. {suggest(name, [*names, 'all'])}")
    found = []
    for each in names if name == "all" else [name]:
        with resources.as_file(_FOLDER / f"{each}.toml") as path:
            found += _read_toml(path, ReaderSettings())
    return found


def index_scenarios(path: Path, settings: ReaderSettings) -> tuple[list[Staged], list[str]]:
    """Return a file's scenarios, or else the reason why it has none."""
    try:
        if path.suffix.lower() == ".toml":
            return _read_toml(path, settings), []
        from hairpin.maps.scenarios.openscenario import read_openscenario  # slow to import

        found = read_openscenario(path, _name_of(path), settings)
        return found, [] if found else [CATALOG]
    except InputError as error:
        return [], ["".join(x if x.isprintable() else " " for x in str(error))]


def without_companions(
    entries: list[_Entry], problems: list[tuple[Path, str]]
) -> tuple[list[_Entry], list[tuple[Path, str]]]:
    """Leave out of a folder the roads, catalogs, videos and pages that go with its scenarios."""
    staged = [each for each in entries if isinstance(each, Staged)]
    roads = {Path(each.scenario.road.file).resolve() for each in staged if each.scenario.road.file}
    kept = [x for x in entries if not (isinstance(x, SceneRef) and x.path.resolve() in roads)]
    return kept, [x for x in problems if x[1] != CATALOG and x[0].suffix not in (".mp4", ".html")]


def _read_toml(path: Path, settings: ReaderSettings) -> list[Staged]:
    try:
        tree = read_toml(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), "it")) from error
    if "ego" not in tree:
        raise InputError(NO_SCENARIO)
    if isinstance(road := tree.get("road"), dict) and isinstance(road.get("file"), str):
        road["file"] = str(path_in(path.absolute().parent, road["file"]))
    for actor in actors.values() if isinstance(actors := tree.get("actors"), dict) else ():
        if isinstance(actor, dict) and isinstance(actor.get("checkpoint"), str):
            actor["checkpoint"] = str(path_in(path.absolute().parent, actor["checkpoint"]))
    return stage_on_each_road(validate(Scenario, tree), _name_of(path), settings)


def _name_of(path: Path) -> str:
    return path.stem.encode(errors="replace").decode()
