"""A simulator's own track: its nodes fetched, made into a `Scene`, and saved."""

import time
from itertools import islice
from pathlib import Path

import numpy as np

from hairpin.arrays import Floats
from hairpin.envs.address import Address
from hairpin.envs.donkey.connection import Connection, LinkError
from hairpin.envs.donkey.protocol import measure, number, request
from hairpin.errors import InputError
from hairpin.files import write_atomically
from hairpin.formats import FORMAT
from hairpin.maps.donkey import SCENE_NAMES, UNITS_PER_METRE, donkey_scene
from hairpin.maps.readers.centre_line import SAVED_TRACK_MARK
from hairpin.maps.readers.survey import Survey, survey_scene
from hairpin.maps.scene import Scene
from hairpin.maps.settings import ReaderSettings

MOST_NODES = 100_000
_ASKED_AT_ONCE, _ASK_AGAIN_SECONDS = 64, 1.0
_USUAL_WIDTH, _VERGE = 10 / UNITS_PER_METRE, 2 / UNITS_PER_METRE
_FIXED = ("generated_track", "mini_monaco", "waveshare")
_SAME_PLACE = 0.01  # metres


def fetch_nodes(connection: Connection, indices: range) -> Floats:
    """[n, 3] x, y and height in metres."""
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
                heard = time.monotonic()
            elif time.monotonic() - heard > connection.timeout:
                break
        if time.monotonic() - heard > connection.timeout:
            check = "that it is a build with node_position, from which progress and laps come"
            raise LinkError(connection.address, "does not give its track's nodes", check)
    return np.asarray(np.array([found[index] for index in indices]) / UNITS_PER_METRE)


def scene_from(address: Address, nodes: Floats, width: float | None) -> Scene:
    """Nodes say nothing of the road's width. Without one, known scenes have their own."""
    name, centre, notices = address.scene, nodes[:, :2], []
    if name in SCENE_NAMES and (other := _recognised(centre)) not in (None, name):
        problem = f"was asked for {name}, but has {other} open"
        raise LinkError(address, problem, "that no other client is loading scenes")
    sides = [(width or _USUAL_WIDTH) / 2] * 2
    if width is None and name in SCENE_NAMES:
        known = donkey_scene(name)
        if _recognised(centre):
            return known
        sides = [known.lanes[0].left_width[0], known.lanes[0].right_width[0]]
    elif width is None:
        notices.append(f"The road is taken to be {_USUAL_WIDTH:g} m wide (remote.road_width).")
    survey = Survey("donkey", centre, np.tile(sides, (len(centre), 1)))
    try:
        scene = survey_scene(name, survey, ReaderSettings(scale=1, verge=_VERGE))
    except InputError as error:
        raise InputError(f"The track at {address} cannot be used: {error}.") from error
    return scene.replace(notices=tuple(notices))


def _recognised(centre: Floats) -> str | None:
    for name in _FIXED:
        known = donkey_scene(name).lanes[0].centre
        if known.shape == centre.shape and np.abs(known - centre).max() < _SAME_PLACE:
            return name
    return None


def save_track(scene: Scene, path: Path) -> None:
    """Write a centre line with widths, to the last bit, under the mark of a Donkey track."""
    lane = scene.lanes[0]
    rows = np.column_stack([lane.centre, lane.right_width, lane.left_width]).tolist()
    header = [f"{SAVED_TRACK_MARK}{FORMAT})", "# x_m,y_m,w_tr_right_m,w_tr_left_m"]
    lines = [*header, *(",".join(map(repr, row)) for row in rows)]
    write_atomically(path, "\n".join(lines) + "\n")
