"""Getting a car in the scene that was asked for.

A client that connects while a scene is open is put into that one, and no message names it. So the
only way to be sure is through the menu. Going there ends every drive, so it is done only when
nobody else has a car.
"""

import logging
import math
import time
from contextlib import ExitStack, closing, suppress

from hairpin.config.env import Address, RemoteSettings
from hairpin.errors import InputError, suggestion
from hairpin.integrations.donkey.connection import BRAKE, Connection, LinkError, OccupiedError
from hairpin.integrations.donkey.protocol import Message, ProtocolError, number, request
from hairpin.maps.generators.donkey import UNITS_PER_METRE

logger = logging.getLogger("hairpin")

_SEATED = ("car_loaded", "need_car_config")
_ASKING_SECONDS, _TIMES_ASKED = 0.25, 8
_LOOKS = 3  # a car whose client has just left, such as Hairpin's own, takes a moment to go
_COLUMN_GAP, _GAP_TOLERANCE = 4.5, 0.03  # world units between the grid's columns, and a share


def enter_scene(address: Address, settings: RemoteSettings) -> tuple[Connection, list[str]]:
    """Load the scene afresh, and return the connection and the names of all the scenes."""
    deadline, has_left, looks = time.monotonic() + settings.loading_seconds, False, 0
    while time.monotonic() < deadline:
        with ExitStack() as unless_entered:
            connection = Connection(address, settings.timeout_seconds)
            unless_entered.callback(connection.close)
            greeting, names = _greeting(connection), None
            if greeting["msg_type"] == "scene_selection_ready":
                names = _scene_names(connection, settings.timeout_seconds)
            elif settings.take_over or _is_only_car(connection, greeting):
                if not has_left:
                    logger.info("A scene is open at %s. Leaving it for %s.", address, address.scene)
                has_left, names = True, _leave_scene(connection)
            elif (looks := looks + 1) == _LOOKS:
                raise OccupiedError(address)
            # Another client may have been quicker to load a scene.
            if names is not None and _load(connection, names, settings).get("cars", 1) == 1:
                unless_entered.pop_all()
                return connection, names
        time.sleep(_ASKING_SECONDS)
    if looks:
        raise OccupiedError(address)
    problem = f"would not leave its scene in {settings.loading_seconds:g} s"
    raise LinkError(address, problem, "that no other client keeps loading one")


def is_alone(connection: Connection, at_start: Message, latest: Message) -> bool:
    """Tell whether a car is the only one, from its first frame and its latest.

    `hairpin serve` counts the cars. Unity does not, but gives each new car the first free place on
    its grid. So the first two places are free if this car had one and the next stands beside it.
    """
    if "cars" in latest:
        return bool(latest["cars"] == 1)
    with closing(Connection(connection.address, connection.timeout)) as second:
        if _greeting(second)["msg_type"] not in _SEATED:
            return True  # the scene is being left
        frames = at_start, _frame(second)
    try:
        gap = math.dist(*([number(frame, key) for key in ("pos_x", "pos_z")] for frame in frames))
    except ProtocolError:
        return False
    gaps = _COLUMN_GAP, _COLUMN_GAP / UNITS_PER_METRE  # builds differ on the unit of positions
    return any(math.isclose(gap, each, rel_tol=_GAP_TOLERANCE) for each in gaps)


def _is_only_car(connection: Connection, greeting: Message) -> bool:
    if "cars" in greeting:
        return bool(greeting["cars"] == 1)
    frame = _frame(connection)
    try:  # the grid's other rows have two places side by side as well
        node, nodes, cte = (number(frame, key) for key in ("activeNode", "totalNodes", "cte"))
    except ProtocolError:
        return False
    is_at_line = node in (nodes - 1, 0, 1) and abs(cte) < _COLUMN_GAP * (1 - _GAP_TOLERANCE)
    return is_at_line and is_alone(connection, frame, frame)


def _frame(connection: Connection) -> Message:
    connection.control(BRAKE)
    return connection.frames()[-1][0]


def _greeting(connection: Connection) -> Message:
    greeting = connection.reply("scene_selection_ready", *_SEATED, seconds=connection.timeout)
    if greeting is None:
        raise connection.silent("greeting", connection.timeout)
    return greeting


def _leave_scene(connection: Connection) -> list[str] | None:
    """None where it takes a new connection: Unity may not greet an old one, or may close it."""
    with suppress(LinkError):
        connection.send(request("exit_scene"))
        for _ in range(_TIMES_ASKED):
            if connection.reply("scene_selection_ready", seconds=_ASKING_SECONDS / 2):
                break
            if (names := _scene_names(connection, _ASKING_SECONDS, insist=False)) is not None:
                return names
    return None


def _scene_names(connection: Connection, seconds: float, insist: bool = True) -> list[str] | None:
    """None if a scene is open after all."""
    connection.send(request("get_scene_names"))
    answer = connection.reply("scene_names", *_SEATED, seconds=seconds)
    if answer is None and insist:
        raise connection.silent("list of scenes", seconds)
    names = answer and answer.get("scene_names")
    return [x for x in names if isinstance(x, str)] if isinstance(names, list) else None


def _load(connection: Connection, names: list[str], settings: RemoteSettings) -> Message:
    address, seconds = connection.address, settings.loading_seconds
    if address.scene not in names:
        hint = suggestion(address.scene, names)
        raise InputError(f"The Donkey simulator at {address} has no {address.scene}. {hint}")
    connection.send(request("load_scene", scene_name=address.scene))
    if (seated := connection.reply(*_SEATED, seconds=seconds)) is None:
        raise connection.silent(f"car in {address.scene}", seconds)
    return seated
