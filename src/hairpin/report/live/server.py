"""Serving the live page on loopback, and running its session in real time.

One thread simulates and never waits for a page. Each page is sent the latest frame when it has
taken the one before, so a slow page skips frames and holds nobody up.
"""

import asyncio
import itertools
import logging
import queue
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import orjson
from pydantic import ValidationError
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from hairpin.report.live.messages import Messages
from hairpin.report.live.session import Command, Session
from hairpin.report.page import render_template

_SCRIPTS = ("drawing.js", "live_stage.js", "live_input.js", "live.js")
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # at any port, as SSH may forward another
_TAKEN = "taken"  # a page's answer to a frame
_LARGEST_COMMAND = 1000  # bytes
_POLL_SECONDS = 0.1
_CHECKPOINT_SECONDS = 1.0
_MOST_LAG = 0.25  # seconds that are caught up; beyond them the world runs slow instead
_FRAME_SECONDS = 1 / 60  # between frames, at the least

# A browser opens connections that it never uses, which the library would log as errors.
_library_logger = logging.Logger("websockets", logging.CRITICAL)


class LiveServer:
    def __init__(self, session: Session, listener: socket.socket) -> None:
        """`listener` is bound to a loopback address."""
        self.session, self.listener = session, listener
        self.address = "http://{}:{}/".format(*listener.getsockname())
        self._page = render_template("live.html", _SCRIPTS, title="Drive", data={})
        self._commands: queue.SimpleQueue[tuple[Command, int]] = queue.SimpleQueue()
        self._stopping, self._numbers = threading.Event(), itertools.count(1)
        self._watchers: set[asyncio.Event] = set()  # one for each page, set when a frame is new
        self._messages = Messages(session)
        self._place = _encode(self._messages.describe_place())
        self._latest = self._describe(0.0)
        listener.listen()

    def run(self) -> None:
        """Serve until `stop` or Ctrl-C. Either lets the step under way finish."""
        asyncio.run(self._serve())

    def stop(self) -> None:
        self._stopping.set()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()

        def wake_watchers() -> None:
            for watcher in self._watchers:
                watcher.set()

        def publish(messages: tuple[str, str]) -> None:
            self._latest = messages
            loop.call_soon_threadsafe(wake_watchers)

        async with serve(
            self._attend,
            sock=self.listener,
            process_request=self._answer,
            compression=None,
            max_size=_LARGEST_COMMAND,
            open_timeout=2,
            close_timeout=1,
            ping_timeout=None,
            logger=_library_logger,
        ):
            try:
                await asyncio.to_thread(self._simulate, publish)
            finally:
                self.stop()

    def _answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """Refuse other sites, also under a name that they have pointed at this machine."""
        hosts, origins = (request.headers.get_all(name) for name in ("Host", "Origin"))
        is_socket = request.path == "/socket"
        is_local = len(hosts) == 1 and _HOST.fullmatch(hosts[0])
        if not is_local or ((origins or is_socket) and origins != [f"http://{hosts[0]}"]):
            return connection.respond(HTTPStatus.FORBIDDEN, "This page is for this machine only.\n")
        if is_socket:
            return None
        if request.path.partition("?")[0] != "/":
            return connection.respond(HTTPStatus.NOT_FOUND, "There is only one page.\n")
        response = connection.respond(HTTPStatus.OK, self._page)
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html; charset=utf-8"
        response.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
        response.headers["Cache-Control"] = "no-store"
        return response

    async def _attend(self, connection: ServerConnection) -> None:
        page, is_new, is_taken = next(self._numbers), asyncio.Event(), asyncio.Event()

        async def send_frames() -> None:
            sent = None
            with suppress(ConnectionClosed):
                await connection.send(_encode({"type": "welcome", "page": page}))
                while True:
                    is_new.clear()
                    is_taken.clear()
                    place, frame = self._latest
                    if place is not sent:
                        await connection.send(sent := place)
                    await connection.send(frame)
                    await is_taken.wait()
                    await is_new.wait()

        self._watchers.add(is_new)
        sender = asyncio.create_task(send_frames())
        try:
            with suppress(ConnectionClosed):
                async for message in connection:
                    if message == _TAKEN:
                        is_taken.set()
                    else:
                        self._commands.put((Command.model_validate_json(message), page))
        except ValidationError:
            await connection.close(CloseCode.POLICY_VIOLATION, "That is no command.")
        finally:
            sender.cancel()
            self._watchers.discard(is_new)
            self._commands.put((Command(do="release"), page))

    def _simulate(self, publish: Callable[[tuple[str, str]], None]) -> None:
        session, now = self.session, time.monotonic()
        due = checked = published = now
        has_news = is_steered = False
        while not self._stopping.is_set():
            is_running = bool(self._watchers) and not session.is_paused
            # New controls bring the next step forward, so that they need not wait for it.
            next_step = due - session.step_seconds * is_steered if is_running else now + 1
            wake = min(next_step, published + _FRAME_SECONDS) if has_news else next_step
            for command, page in self._take_commands(wake - time.monotonic()):
                asked = session.wheel and session.wheel.asked
                session.obey(command, page)
                has_news = True
                is_steered |= bool(session.wheel and session.wheel.asked != asked)
            now = time.monotonic()
            if now - checked > _CHECKPOINT_SECONDS:
                checked = now
                has_news |= session.take_new_checkpoint()
            if not is_running or session.is_paused:
                due = now
            elif now >= due - session.step_seconds * is_steered:
                session.advance()
                due = max(due, now - _MOST_LAG) + session.step_seconds
                published -= _FRAME_SECONDS * is_steered
                has_news, is_steered = True, False
            if has_news and now - published >= _FRAME_SECONDS:
                publish(self._describe(due - time.monotonic()))
                has_news, published = False, now

    def _take_commands(self, seconds: float) -> list[tuple[Command, int]]:
        """Return the waiting commands, after up to `seconds` if there are none."""
        try:
            first = self._commands.get(timeout=min(max(seconds, 0), _POLL_SECONDS))
        except queue.Empty:
            return []
        return [first, *(self._commands.get() for _ in range(self._commands.qsize()))]

    def _describe(self, seconds_left: float) -> tuple[str, str]:
        """Return the place, and a frame that the page should glide to by the next step."""
        if self._messages.world is not self.session.world:
            self._messages = Messages(self.session)
            self._place = _encode(self._messages.describe_place())
        frame = self._messages.describe_frame() | {"glide": max(seconds_left, 0)}
        return self._place, _encode(frame)


def _encode(message: object) -> str:
    return orjson.dumps(message, default=list).decode()
