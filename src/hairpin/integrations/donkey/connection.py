"""A client's socket to a Donkey simulator. No wait on it is endless."""

import contextlib
import logging
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from hairpin.config.env import TAKE_OVER, Address
from hairpin.errors import HairpinError
from hairpin.integrations.donkey import protocol
from hairpin.integrations.donkey.protocol import (
    LONGEST_REPLY,
    Message,
    MessageReader,
    ProtocolError,
)

logger = logging.getLogger("hairpin")

BRAKE = protocol.control(0.0, 0.0, brake=1.0)
STALE_FRAMES = 5
"""A car that has had no control for this many is braked. In lock-step that never happens."""
_MOST_KEPT, _MOST_BYTES_KEPT = 20_000, 32 << 20  # of each kind that nobody has asked for yet
_MOTION = ("pos_x", "pos_z", "speed", "yaw", "hit")  # all that is read of a frame but the last
_READ_SIZE = 1 << 16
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
    """Unread messages, each with a flag. The oldest are dropped to bound their count and memory."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Message, bool, int]] = deque()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, message: Message, flag: bool = False) -> None:
        flat = {key: _flat(value) for key, value in message.items()}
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


def _flat(value: object) -> object:
    """The only nested value that is ever read is a list of names."""
    if isinstance(value, list | dict):
        return [x for x in value if isinstance(x, str)] if isinstance(value, list) else {}
    return value


class Connection:
    """A thread reads all the time, since a simulator does not wait for a client that is busy."""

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
        """All the telemetry not yet taken, once some is newer than the last control.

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
        """The next message of one of these kinds, if it comes in time. Others are passed over."""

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
        with contextlib.suppress(OSError):  # the other end may have gone first
            if self._is_driving:
                self._socket.sendall(BRAKE)
        with contextlib.suppress(OSError):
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
        """Until a message may have ended, so that a long one is not searched over and over."""
        data = bytearray()
        while len(data) <= LONGEST_REPLY:
            with contextlib.suppress(TimeoutError):  # silence is for whoever waits to judge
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
