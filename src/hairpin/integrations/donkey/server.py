"""The sockets and the clock of `hairpin serve`, which takes the place of the Unity simulator.

One thread serves everybody and waits for nobody, so a client can only hold up itself.
"""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

from pydantic import Field

from hairpin.config.base import Settings, validate
from hairpin.config.loading import load_config
from hairpin.config.sim.simulator import SimSettings
from hairpin.errors import HairpinError
from hairpin.integrations.donkey.handler import MessageHandler
from hairpin.integrations.donkey.listening import LOOPBACK, bind_socket
from hairpin.integrations.donkey.protocol import LONGEST_REQUEST, MessageReader, ProtocolError
from hairpin.maps.scene import Scene
from hairpin.maps.sets import resolve_maps

logger = logging.getLogger("hairpin")

_GREETING_DELAY = 0.1  # gym-donkeycar loses a greeting that comes before it has set itself up
_READ_SIZE = 4096
_MOST_UNSENT = 64 * 1024  # bytes, beyond those that the system holds
_CATCH_UP = 0.25  # seconds by which the clock may lag before it gives the ticks up
_WATCH_INTERVAL = 0.05
_COMPLAINTS = 5  # logged for each connection


class ServerSettings(Settings):
    lockstep: bool = False
    """Whether each `control` is answered by one tick of that car, with no ticks between."""
    time_scale: float = Field(1.0, ge=0.01, le=1000)
    """Simulated seconds for each real one, as far as the machine keeps up."""
    max_clients: int = Field(32, ge=1, le=256)
    """Further connections are closed at once."""
    patience: float = Field(60.0, gt=0)
    """Seconds after which a client that has stopped reading is disconnected."""


class _Connection:
    def __init__(self, writer: asyncio.StreamWriter, lockstep: bool) -> None:
        self.writer = writer
        peer = writer.get_extra_info("peername") or ("unknown", 0)
        self.name, self.lockstep, self.is_behind = f"{peer[0]}:{peer[1]}", lockstep, False
        self.kept_up_at, self._complaints = time.monotonic(), 0
        writer.transport.set_write_buffer_limits(_MOST_UNSENT)

    def send(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)

    def complain(self, cause: str) -> None:
        self._complaints += 1
        if self._complaints <= _COMPLAINTS:
            last = " No more will be mentioned." if self._complaints == _COMPLAINTS else ""
            stop = "" if cause.endswith((".", "?")) else "."
            logger.warning("Ignored from %s: %s%s%s", self.name, cause, stop, last)

    def drop(self, cause: str) -> None:
        logger.warning("Disconnected %s: %s.", self.name, cause)
        self.writer.transport.abort()


class Server:
    def __init__(
        self, sim: SimSettings, settings: ServerSettings, maps: Sequence[Scene] = ()
    ) -> None:
        """`sim` gives the car, the camera and the tick. It is ready to serve once this returns."""
        self.settings, self._interval = settings, 1 / sim.race.tick_rate / settings.time_scale
        self._handler = MessageHandler(sim, maps, settings.max_clients)
        self._handler.warm_up()
        self.scene_names = self._handler.scene_names
        self._connections: set[_Connection] = set()
        self._stopping = Event()

    def run(self, listener: socket.socket) -> None:
        """Serve on a bound socket until `stop` is called or a client sends `quit_app`."""
        asyncio.run(self._serve(listener))

    def stop(self) -> None:
        """This may be called from any thread."""
        self._stopping.set()

    @contextlib.contextmanager
    def in_thread(self) -> Iterator[int]:
        """Serve on loopback meanwhile, and give the port. A failure is raised on leaving."""
        with bind_socket(LOOPBACK, 0) as listener, ThreadPoolExecutor(1, "hairpin-serve") as pool:
            listener.listen()
            port = listener.getsockname()[1]
            serving = pool.submit(self.run, listener)
            try:
                yield port
            finally:
                self.stop()
                serving.result()

    async def _serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as tasks:

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                connection = _Connection(writer, self.settings.lockstep)
                if len(self._connections) >= self.settings.max_clients:
                    connection.drop(f"the limit is {self.settings.max_clients} clients")
                elif self._stopping.is_set():
                    writer.transport.abort()
                else:
                    self._connections.add(connection)
                    tasks.create_task(self._attend(connection, reader))

            server = await asyncio.start_server(accept, sock=listener)
            clock = tasks.create_task(self._keep_time())
            try:
                await self._watch()
            finally:
                server.close()
                clock.cancel()
                for connection in self._connections:
                    connection.writer.transport.abort()

    async def _watch(self) -> None:
        while not self._stopping.is_set():
            await asyncio.sleep(_WATCH_INTERVAL)
            now = time.monotonic()
            for connection in self._connections:
                if not connection.is_behind:
                    connection.kept_up_at = now
                elif now - connection.kept_up_at > self.settings.patience:
                    connection.drop(f"it has not read for {self.settings.patience:g} s")

    async def _keep_time(self) -> None:
        due = time.monotonic()
        while True:
            due = max(due + self._interval, time.monotonic() - _CATCH_UP)
            await asyncio.sleep(due - time.monotonic())
            for connection in self._connections:
                unsent = connection.writer.transport.get_write_buffer_size()
                connection.is_behind = unsent > _MOST_UNSENT
            self._handler.tick()

    async def _attend(self, connection: _Connection, reader: asyncio.StreamReader) -> None:
        try:
            await asyncio.sleep(_GREETING_DELAY)
            self._handler.greet(connection)
            await self._converse(connection, reader)
        except ProtocolError as error:
            connection.drop(str(error))
        except OSError as error:
            logger.info("Lost %s: %s.", connection.name, error.strerror or error)
        except Exception as error:  # whatever one client sets off, the others drive on
            logger.exception("Disconnected %s after an error: %r", connection.name, error)
        finally:
            self._connections.remove(connection)
            self._handler.remove(connection)
            connection.writer.transport.abort()

    async def _converse(self, connection: _Connection, reader: asyncio.StreamReader) -> None:
        messages = MessageReader(LONGEST_REQUEST, connection.complain)
        while data := await reader.read(_READ_SIZE):
            for message in messages.feed(data):
                if message["msg_type"] == "quit_app":
                    self.stop()
                    return
                try:
                    self._handler.handle(connection, message)
                except HairpinError as error:
                    connection.complain(str(error))
                await connection.writer.drain()
                connection.kept_up_at = time.monotonic()
                await asyncio.sleep(0)  # a flood must not keep the others waiting
            await asyncio.sleep(0)


def make_server(
    setup: str | Path = "donkey",
    maps: Sequence[str | Path | Scene] = (),
    overrides: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Server:
    """`settings` are those of ServerSettings. Tests use `with server.in_thread() as port`."""
    serving = validate(ServerSettings, settings)
    config = load_config(setup, overrides, trust_code=True)  # a server imports none of it
    return Server(config.sim, serving, resolve_maps(maps, config.maps))
