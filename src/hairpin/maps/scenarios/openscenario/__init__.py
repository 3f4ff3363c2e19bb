"""ASAM OpenSCENARIO XML, versions 1.0 to 1.3. Where the standard is silent, esmini is followed."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from hairpin.config.base import validate
from hairpin.config.maps import ReaderSettings
from hairpin.config.scenario import Scenario
from hairpin.config.scenario.places import EGO, Road
from hairpin.errors import InputError, prefix_errors
from hairpin.maps.geometry import interpolate, stations
from hairpin.maps.readers.source import MapFile
from hairpin.maps.scenarios.openscenario.distributions import read_distribution
from hairpin.maps.scenarios.openscenario.document import (
    ConstraintError,
    Document,
    Reading,
    read_document,
)
from hairpin.maps.scenarios.openscenario.entities import Entities
from hairpin.maps.scenarios.openscenario.positions import Positions
from hairpin.maps.scenarios.openscenario.roads import Roads
from hairpin.maps.scenarios.openscenario.storyboard import Storyboard
from hairpin.maps.scenarios.stage import Stage, Staged, open_stage, stage_scenario

_LATEST_MINOR = 3
_USUAL_SECONDS, _LONGEST_SECONDS = 120.0, 3600.0  # in case the stop trigger never fires
_RUN_OUT = 12.0  # metres between where the ego's drive ends and the end of its road
_NAME_LENGTH = 100


def read_openscenario(path: Path, name: str, settings: ReaderSettings) -> list[Staged]:
    """Return a file's scenario, or each variation of a distribution. A catalog has none."""
    document = read_document(path.absolute(), settings)
    catalogs: dict[Path, list[Document]] = {}
    if document.root.find("Catalog") is not None:
        return []
    if document.root.find("ParameterValueDistribution") is None:
        return [_convert(Reading(document, settings, catalogs), name, {})]

    reading = Reading(document, settings, catalogs)
    distribution = reading.open(document, document.root, {}).child("ParameterValueDistribution")
    variations, file = (
        read_distribution(distribution),
        distribution.child("ScenarioFile").path("filepath"),
    )
    reading.refuse_unread()
    found, cause = [], "the distribution has no values"
    with prefix_errors(file.name):
        varied = read_document(file, settings)
        for values in variations:
            label = f"{name} ({', '.join(values.values())[:_NAME_LENGTH]})"
            try:
                found.append(_convert(Reading(varied, settings, catalogs), label, values))
            except ConstraintError as error:  # the standard leaves such combinations out
                cause = str(error)
        if not found:
            raise InputError(cause)
    return found


def _convert(reading: Reading, name: str, values: Mapping[str, str]) -> Staged:
    root, settings = reading.open(reading.main, reading.main.root, values), reading.settings
    header = root.child("FileHeader")
    if header.integer("revMajor") != 1 or header.integer("revMinor") > _LATEST_MINOR:
        raise header.unsupported(f"with a version after 1.{_LATEST_MINOR}, or before 1.0")
    logic = root.child("RoadNetwork/LogicFile")
    for signals in root.all("RoadNetwork/TrafficSignals/*"):
        raise signals.unsupported()
    road = Road(file=str(logic.path("filepath").resolve()))
    with prefix_errors(logic.where):
        stage = open_stage(road, settings)
        positions = Positions(_read_roads(stage, road, settings), stage, header.integer("revMinor"))
    entities = Entities(root, positions, settings.ego)
    board = Storyboard(root, entities)
    reading.refuse_unread()

    ego = entities.keys[EGO]
    tree = {
        "seconds": min(max(_USUAL_SECONDS, board.triggers.latest + 1), _LONGEST_SECONDS),
        "until": board.until,
        "road": road,
        "ego": ego | {"path": _stop_short(ego["path"])},
        "actors": {name: keys for name, keys in entities.keys.items() if name != EGO},
        "events": board.events,
    }
    return stage_scenario(validate(Scenario, tree), name, tuple(board.notices), settings)


@lru_cache(8)
def _read_roads(stage: Stage, road: Road, settings: ReaderSettings) -> Roads:
    """`stage` is part of the key, and is another whenever the file has changed."""
    return Roads(MapFile(Path(road.file or ""), settings).content)


def _stop_short(path: list[list[float]]) -> list[list[float]]:
    line = np.array(path)
    along = stations(line[:, :2])
    end = max(along[-1] - _RUN_OUT, along[-1] / 2)
    return list(interpolate(np.append(along[along < end], end), along, line).tolist())
