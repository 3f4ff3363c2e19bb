"""Getting a car in the scene that was asked for.

A client that connects while a scene is open is put into that one, and no message names it. So the
only way to be sure is through the menu.
"""

import logging
import time
from contextlib import ExitStack, suppress

from hairpin.envs.address import Address, RemoteSettings
from hairpin.envs.donkey.connection import Connection, LinkError
from hairpin.envs.donkey.protocol import request
from hairpin.errors import InputError, suggestion

logger = logging.getLogger("hairpin")

_SEATED = ("car_loaded", "need_car_config")
_ASKING_SECONDS, _TIMES_ASKED = 0.25, 8


def enter_scene(address: Address, settings: RemoteSettings) -> tuple[Connection, list[str]]:
    """Also gives the names of all its scenes."""
    deadline, has_left = time.monotonic() + settings.loading_seconds, False
    while time.monotonic() < deadline:
        with ExitStack() as unless_entered:
            connection = Connection(address, settings.timeout_seconds)
            unless_entered.callback(connection.close)
            if _is_in_menu(connection):
                names = _scene_names(connection, settings.timeout_seconds)
            else:
                if not has_left:
                    logger.info("A scene is open at %s. Leaving it for %s.", address, address.scene)
                has_left, names = True, _leave_scene(connection)
            if names is not None:
                _load(connection, names, settings.loading_seconds)
                unless_entered.pop_all()
                return connection, names
        time.sleep(_ASKING_SECONDS)
    problem = f"would not leave its scene in {settings.loading_seconds:g} s"
    raise LinkError(address, problem, "that no other client keeps loading one")


def _is_in_menu(connection: Connection) -> bool:
    greeting = connection.reply("scene_selection_ready", *_SEATED, seconds=connection.timeout)
    if greeting is None:
        raise connection.silent("greeting", connection.timeout)
    return bool(greeting["msg_type"] == "scene_selection_ready")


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


def _load(connection: Connection, names: list[str], seconds: float) -> None:
    address = connection.address
    if address.scene not in names:
        hint = suggestion(address.scene, names)
        raise InputError(f"The Donkey simulator at {address} has no {address.scene}. {hint}")
    connection.send(request("load_scene", scene_name=address.scene))
    if connection.reply(*_SEATED, seconds=seconds) is None:
        raise connection.silent(f"car in {address.scene}", seconds)
