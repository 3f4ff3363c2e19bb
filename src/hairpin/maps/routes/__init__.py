"""Routes through towns: read from a file or generated, and each made a scene of its own."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from hairpin.config.maps import MapSettings
from hairpin.errors import InputError
from hairpin.maps.collection import Entry, LazyScenes, Routed, entries_of, loaded
from hairpin.maps.readers.source import user_path
from hairpin.maps.routes.leaderboard import Itinerary, read_itineraries
from hairpin.maps.routes.planning import Planner
from hairpin.maps.scene import Scene


def routes_through(towns: Sequence[Scene], settings: MapSettings, count: int) -> Sequence[Scene]:
    """All of the file's routes whose towns are given, or without a file `count` generated ones.

    Generated routes take the towns in turn, and asking for more only appends to them.
    """
    entries = entries_of(towns)
    if track := next((entry for entry in entries if entry.is_track), None):
        raise InputError(f"Routes lead through towns, and {track.name} is a race track.")
    if settings.routes:
        return _planned(entries, settings)
    routes = {}
    for first, town in enumerate(entries[:count]):
        planner = Planner(loaded(town))
        for number, place in enumerate(range(first, count, len(entries))):
            routes[place] = Routed(town, planner.wander(number, settings.route_length))
    return LazyScenes(routes[place] for place in range(count))


def routes_left_out(driven: Sequence[Scene], settings: MapSettings) -> list[str]:
    """A note on those of the file's routes whose towns are not among the `driven` ones."""
    if not settings.routes:
        return []
    itineraries, towns = _itineraries(settings), {_key(each.name) for each in entries_of(driven)}
    missing = [each for each in itineraries if _key(each.town) not in towns]
    if not missing:
        return []
    count = f"{len(missing)} of {len(itineraries)}"
    return [f"Routes not driven, as their towns were not given ({count}): {_tally(missing)}."]


def _planned(towns: Sequence[Entry], settings: MapSettings) -> Sequence[Scene]:
    itineraries = _itineraries(settings)
    by_name: dict[str, dict[str, Entry]] = defaultdict(dict)
    for town in towns:
        by_name[_key(town.name)][town.fingerprint] = town
    planners, routes = {}, []
    for itinerary in itineraries:
        namesakes = list(by_name[_key(itinerary.town)].values())
        if len(namesakes) > 1:
            raise InputError(f"{len(namesakes)} different maps are called {itinerary.town}.")
        for town in namesakes:
            if town not in planners:
                planners[town] = Planner(loaded(town))
            try:
                routes.append(Routed(town, planners[town].plan(itinerary)))
            except InputError as error:
                where = f"{settings.routes}: route {itinerary.name} in {town.name}"
                raise InputError(f"{where}: {error}.") from error
    if not routes:
        raise InputError(
            f"{settings.routes} has routes in {_tally(itineraries)}, and no map has such a name. "
            "Give the towns' OpenDRIVE files with --maps."
        )
    return LazyScenes(routes)


def _itineraries(settings: MapSettings) -> list[Itinerary]:
    return read_itineraries(user_path(settings.routes or ""), settings.max_megabytes)


def _key(town: str) -> str:
    """CARLA's layered towns, such as Town01_Opt, have the roads of the plain ones."""
    return town.casefold().removesuffix("_opt")


def _tally(itineraries: Sequence[Itinerary]) -> str:
    counts = Counter(each.town for each in itineraries)
    return ", ".join(f"{town} ({count})" for town, count in sorted(counts.items()))
