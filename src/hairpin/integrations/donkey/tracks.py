"""A simulator's own track: its nodes fetched, made into a `Scene`, and saved."""

import time
from itertools import islice
from pathlib import Path

import numpy as np

from hairpin.arrays import Floats
from hairpin.config.env import Address
from hairpin.config.maps import ReaderSettings
from hairpin.errors import InputError, prefix_errors
from hairpin.files import write_atomically
from hairpin.formats import FORMAT
from hairpin.integrations.donkey.connection import Connection, LinkError
from hairpin.integrations.donkey.protocol import measure, number, number_within, request
from hairpin.maps.generators.donkey import COPIES, SCENE_NAMES, UNITS_PER_METRE, donkey_scene
from hairpin.maps.geometry import stations
from hairpin.maps.readers.tracks.centre_line import SAVED_TRACK_MARK
from hairpin.maps.readers.tracks.points import TrackPoints, build_track_scene
from hairpin.maps.scene import Scene

MOST_NODES = 100_000
_WIDEST = 200 * UNITS_PER_METRE
_ASKED_AT_ONCE, _ASK_AGAIN_SECONDS = 64, 1.0
_USUAL_WIDTH, _VERGE = 10 / UNITS_PER_METRE, 2 / UNITS_PER_METRE
_FIXED = tuple(name for name in SCENE_NAMES if name != "generated_road")
_SAME_PLACE = 0.01  # metres
_SIMILAR_LENGTH = 0.1  # as a share: built-in scenes only approximate Unity's
_GUESSED = (
    f"The simulator does not tell the road's width, and {_USUAL_WIDTH:g} m is a guess. Give it as "
    "--remote.road_width METRES, or as '[LEFT, RIGHT]' of the path."
)
_SIDES = ("width_left", "width_right")


def fetch_nodes(connection: Connection, indices: range) -> Floats:
    """Fetch [n, 5] x, y, height, and road to the left and right (0 where not told), in metres."""
    found: dict[int, list[float]] = {}
    at_once, heard = _ASKED_AT_ONCE, time.monotonic()
    unasked, missing = iter(indices), list[int]()
    while missing := [x for x in missing if x not in found] or list(islice(unasked, at_once)):
        asked = missing[:at_once]
        connection.send(b"".join(request("node_position", index=index) for index in asked))
        while not found.keys() >= set(asked):
            seconds = min(_ASK_AGAIN_SECONDS, connection.timeout)
            if (node := connection.reply("node_position", seconds=seconds)) is None:
                at_once = 1  # old builds lose messages that arrive together
                break
            if (index := int(number(node, "index"))) in missing:
                found[index] = [measure(node, key) for key in ("pos_x", "pos_z", "pos_y")]
                found[index] += [number_within(node, key, 0, _WIDEST, 0) for key in _SIDES]
                heard = time.monotonic()
            elif time.monotonic() - heard > connection.timeout:
                break
        if time.monotonic() - heard > connection.timeout:
            check = "that it is a build with node_position, from which progress and laps come"
            raise LinkError(connection.address, "does not give its track's nodes", check)
    return np.asarray(np.array([found[index] for index in indices]) / UNITS_PER_METRE)


def scene_from(address: Address, nodes: Floats, width: float | tuple[float, float] | None) -> Scene:
    """Build the track. It has a notice only if the road's width had to be guessed."""
    name, centre = address.scene, nodes[:, :2]
    recognised = _recognise(centre) if name in SCENE_NAMES else None
    if recognised not in (None, name):
        problem = f"was asked for {name}, but has {recognised} open"
        raise LinkError(address, problem, "that no other client is loading scenes")
    sides = _find_sides(name, nodes, width)
    notices = (_GUESSED,) if sides is None else ()
    if sides is None:
        sides = np.full((1, 2), _USUAL_WIDTH / 2)
    elif recognised and (sides == _sides_of(donkey_scene(name))).all():
        return donkey_scene(name)
    track_points = TrackPoints("donkey", centre, np.broadcast_to(sides, centre.shape))
    with prefix_errors(f"The track at {address} cannot be used", "."):
        scene = build_track_scene(name, track_points, ReaderSettings(scale=1, verge=_VERGE))
    return scene.replace(notices=notices)


def _find_sides(
    name: str, nodes: Floats, width: float | tuple[float, float] | None
) -> Floats | None:
    """Find [n or 1, 2] metres of road left and right of the path, or None if nobody can tell.

    Unity tells no widths. Those of the scenes that are copied are from its source.
    """
    if width is not None:
        return np.array([width if isinstance(width, tuple) else (width / 2, width / 2)])
    if nodes[:, 3:].any(axis=1).all():
        return nodes[:, 3:]
    if name not in COPIES:
        return None
    known = donkey_scene(name)
    share = stations(nodes[:, :2])[-1] / stations(known.lanes[0].centre)[-1]
    return _sides_of(known) if abs(share - 1) < _SIMILAR_LENGTH else None


def _sides_of(known: Scene) -> Floats:
    return np.array([[known.lanes[0].left_width[0], known.lanes[0].right_width[0]]])


def _recognise(centre: Floats) -> str | None:
    for name in _FIXED:
        known = donkey_scene(name).lanes[0].centre
        if known.shape == centre.shape and np.abs(known - centre).max() < _SAME_PLACE:
            return name
    return None


def save_track(scene: Scene, path: Path) -> None:
    """Write a centre line with widths, to the last bit, under the mark of a Donkey track."""
    if scene.notices:  # in a file, a guess would pass for a measurement
        raise InputError(f"{scene.name} is not saved. {scene.notices[0]}")
    lane = scene.lanes[0]
    rows = np.column_stack([lane.centre, lane.right_width, lane.left_width]).tolist()
    header = [f"{SAVED_TRACK_MARK}{FORMAT})", "# x_m,y_m,w_tr_right_m,w_tr_left_m"]
    lines = [*header, *(",".join(map(repr, row)) for row in rows)]
    write_atomically(path, "\n".join(lines) + "\n")
