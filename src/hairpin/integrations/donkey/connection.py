"""A client's socket to a Donkey simulator, and getting a car in the scene that was asked for."""

import logging
import math
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from hairpin.config.env import TAKE_OVER, Address, RemoteSettings
from hairpin.errors import HairpinError, InputError, suggest
from hairpin.integrations.donkey import protocol
from hairpin.integrations.donkey.protocol import (
    LONGEST_REPLY,
    Message,
    MessageReader,
    ProtocolError,
    number,
    request,
)
from hairpin.maps.generators.donkey import UNITS_PER_METRE

logger = logging.getLogger("hairpin")

BRAKE = protocol.control(0.0, 0.0, brake=1.0)
STALE_FRAMES = 5
"""A car that has had no control for this many is braked. In lock-step that never happens."""
_MOST_KEPT, _MOST_BYTES_KEPT = 20_000, 32 << 20  # of each kind that nobody has asked for yet
_MOTION = ("pos_x", "pos_z", "speed", "yaw", "hit")  # all that is read of a frame but the last
_READ_SIZE = 1 << 16
_HAS_CAR = ("car_loaded", "need_car_config")
_ASKING_SECONDS, _TIMES_ASKED = 0.25, 8
_LOOKS = 3  # a car whose client has just left, such as Hairpin's own, takes a moment to go
_COLUMN_GAP, _GAP_TOLERANCE = 4.5, 0.03  # world units between the grid's columns, and a share
_Found = TypeVar("_Found")


class LinkError(HairpinError):
    """The simulator is unreachable, silent or makes no sense. Connecting again may help."""

    def __init__(self, address: Address, problem: str, check: str) -> None:
        super().__init__(f"The Donkey simulator at {address} {problem}. Check {check}.")


class OccupiedError(LinkError):
    def __init__(self, address: Address) -> None:
        problem = f"The Donkey simulator at {address} is in use by another client."
        HairpinError.__init__(self, f"{problem} {TAKE_OVER}")


class _Backlog:
    """Holds unread messages, each with a flag, and drops the oldest to bound count and memory."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Message, bool, int]] = deque()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, message: Message, flag: bool = False) -> None:
        flat = {key: _flatten(value) for key, value in message.items()}
        texts = (x for value in flat.values() if isinstance(value, list) for x in value)
        size = sum(map(sys.getsizeof, (flat, *flat, *flat.values(), *texts)))
        self._entries.append((flat, flag, size))
        self._bytes += size
        while len(self) > _MOST_KEPT or self._bytes > _MOST_BYTES_KEPT:
            self.take()

    def take(self) -> tuple[Message, bool]:
        message, flag, size = self._entries.popleft()
        self._bytes -= size
        return message, flag

    def trim_newest(self, keys: tuple[str, ...]) -> None:
        if self._entries:
            message, flag, size = self._entries.pop()
            self._bytes -= size
            self.add({key: message[key] for key in keys if key in message}, flag)


def _flatten(value: object) -> object:
    """The only nested value that is ever read is a list of names."""
    if isinstance(value, list | dict):
        return [x for x in value if isinstance(x, str)] if isinstance(value, list) else {}
    return value


class Connection:
    """A thread reads all the time, as a simulator never waits. Every wait here has a timeout."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        try:
            self._socket = socket.create_connection((address.host, address.port), timeout)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            problem = f"cannot be reached ({error.strerror or error})"
            check = "the host and port, and that Unity or `hairpin serve` is running there"
            raise LinkError(address, problem, check) from error
        self._replies, self._frames = _Backlog(), _Backlog()
        self._since_control, self._is_driving, self._has_complained = 0, False, False
        self._ended: str | None = None
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, name="hairpin-donkey", daemon=True)
        self._reader.start()

    def send(self, data: bytes) -> None:
        with self._changed:
            try:
                self._socket.sendall(data)
            except OSError as error:
                raise self._lost(self._ended or str(error.strerror or error)) from error

    def control(self, message: bytes) -> None:
        with self._changed:
            self._since_control, self._is_driving = 0, message != BRAKE
            self.send(message)

    def frames(self) -> list[tuple[Message, bool]]:
        """Take all the telemetry not yet taken, once some is newer than the last control.

        Each comes with whether the car had been braked for want of a control. Only the last has
        more than the car's motion and what it hit.
        """

        def take() -> list[tuple[Message, bool]] | None:
            count = len(self._frames) if self._since_control else 0
            return [self._frames.take() for _ in range(count)] or None

        if (frames := self._wait(take, self.timeout)) is None:
            raise self.silent("telemetry", self.timeout)
        return frames

    def reply(self, *kinds: str, seconds: float) -> Message | None:
        """Take the next message of these kinds, if it comes in time. Others are passed over."""

        def take() -> Message | None:
            while self._replies:
                if (message := self._replies.take()[0])["msg_type"] in kinds:
                    return message
            return None

        return self._wait(take, seconds)

    def silent(self, awaited: str, seconds: float) -> LinkError:
        check = "that it is a Donkey simulator and not paused, or raise remote.timeout_seconds"
        return LinkError(self.address, f"sent no {awaited} for {seconds:g} s", check)

    def close(self) -> None:
        with suppress(OSError):  # the other end may have gone first
            if self._is_driving:
                self._socket.sendall(BRAKE)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._socket.close()

    def _wait(self, take: Callable[[], _Found | None], seconds: float) -> _Found | None:
        with self._changed:
            found = self._changed.wait_for(lambda: take() or self._ended, seconds)
        if isinstance(found, str):
            raise self._lost(found)
        return found

    def _lost(self, cause: str) -> LinkError:
        return LinkError(self.address, f"was lost ({cause})", "that it is still running")

    def _read(self) -> None:
        messages, cause = MessageReader(LONGEST_REPLY, self._complain), "it closed the connection"
        try:
            while data := self._receive():
                arrived = messages.feed(data)
                with self._changed:
                    for message in arrived:
                        self._keep(message)
                    self._changed.notify_all()
        except (OSError, ProtocolError) as error:
            cause = str(getattr(error, "strerror", None) or error)
        with self._changed:
            self._ended = cause
            self._changed.notify_all()

    def _receive(self) -> bytes:
        """Read until a message may have ended, so that a long one is not searched many times."""
        data = bytearray()
        while len(data) <= LONGEST_REPLY:
            with suppress(TimeoutError):  # silence is for whoever waits to judge
                data += (part := self._socket.recv(_READ_SIZE))
                if not part or b"}" in part:
                    break
        return bytes(data)

    def _keep(self, message: Message) -> None:
        if message["msg_type"] != "telemetry":
            self._replies.add(message)
            return
        self._frames.trim_newest(_MOTION)
        self._frames.add(message, self._since_control >= STALE_FRAMES)
        self._since_control += 1
        if self._is_driving and self._since_control >= STALE_FRAMES:
            self._is_driving = False
            self._socket.sendall(BRAKE)

    def _complain(self, cause: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            logger.warning("Ignored from %s: %s. No more will be mentioned.", self.address, cause)


def enter_scene(address: Address, settings: RemoteSettings) -> tuple[Connection, list[str]]:
    """Load the scene afresh, and return the connection and the names of all the scenes.

    A client that connects while a scene is open is put into that one, and no message names it. So
    the only way to be sure is through the simulator's menu. Going there ends every drive, so it is
    done only when nobody else has a car.
    """
    deadline, has_left, looks = time.monotonic() + settings.loading_seconds, False, 0
    while time.monotonic() < deadline:
        with ExitStack() as unless_entered:
            connection = Connection(address, settings.timeout_seconds)
            unless_entered.callback(connection.close)
            greeting, names = _await_greeting(connection), None
            if greeting["msg_type"] == "scene_selection_ready":
                names = _ask_scene_names(connection, settings.timeout_seconds)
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
        if _await_greeting(second)["msg_type"] not in _HAS_CAR:
            return True  # the scene is being left
        frames = at_start, _await_frame(second)
    try:
        gap = math.dist(*([number(frame, key) for key in ("pos_x", "pos_z")] for frame in frames))
    except ProtocolError:
        return False
    gaps = _COLUMN_GAP, _COLUMN_GAP / UNITS_PER_METRE  # builds differ on the unit of positions
    return any(math.isclose(gap, each, rel_tol=_GAP_TOLERANCE) for each in gaps)


def _is_only_car(connection: Connection, greeting: Message) -> bool:
    if "cars" in greeting:
        return bool(greeting["cars"] == 1)
    frame = _await_frame(connection)
    try:  # the grid's other rows have two places side by side as well
        node, nodes, cte = (number(frame, key) for key in ("activeNode", "totalNodes", "cte"))
    except ProtocolError:
        return False
    is_at_line = node in (nodes - 1, 0, 1) and abs(cte) < _COLUMN_GAP * (1 - _GAP_TOLERANCE)
    return is_at_line and is_alone(connection, frame, frame)


def _await_frame(connection: Connection) -> Message:
    connection.control(BRAKE)
    return connection.frames()[-1][0]


def _await_greeting(connection: Connection) -> Message:
    greeting = connection.reply("scene_selection_ready", *_HAS_CAR, seconds=connection.timeout)
    if greeting is None:
        raise connection.silent("greeting", connection.timeout)
    return greeting


def _leave_scene(connection: Connection) -> list[str] | None:
    """Return the scenes' names, or None if Unity ignores or closes the old connection."""
    with suppress(LinkError):
        connection.send(request("exit_scene"))
        for _ in range(_TIMES_ASKED):
            if connection.reply("scene_selection_ready", seconds=_ASKING_SECONDS / 2):
                break
            if (names := _ask_scene_names(connection, _ASKING_SECONDS, insist=False)) is not None:
                return names
    return None


def _ask_scene_names(
    connection: Connection, seconds: float, insist: bool = True
) -> list[str] | None:
    """Return None if a scene is open after all."""
    connection.send(request("get_scene_names"))
    answer = connection.reply("scene_names", *_HAS_CAR, seconds=seconds)
    if answer is None and insist:
        raise connection.silent("list of scenes", seconds)
    names = answer and answer.get("scene_names")
    return [x for x in names if isinstance(x, str)] if isinstance(names, list) else None


def _load(connection: Connection, names: list[str], settings: RemoteSettings) -> Message:
    address, seconds = connection.address, settings.loading_seconds
    if address.scene not in names:
        hint = suggest(address.scene, names)
        raise InputError(f"The Donkey simulator at {address} has no {address.scene}. {hint}")
    connection.send(request("load_scene", scene_name=address.scene))
    if (answer := connection.reply(*_HAS_CAR, seconds=seconds)) is None:
        raise connection.silent(f"car in {address.scene}", seconds)
    return answer
