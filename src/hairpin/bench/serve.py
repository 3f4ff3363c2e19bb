"""How fast `hairpin serve`, in a process of its own, answers clients on plain sockets."""

import contextlib
import re
import socket
import subprocess
import sys
from collections.abc import Iterator

import orjson

from hairpin.bench.figures import Figure, rate_of
from hairpin.errors import HairpinError
from hairpin.integrations.donkey.listening import LOOPBACK
from hairpin.integrations.donkey.protocol import Message, request

_SCENE = "mini_monaco"  # its walls make it the dearest to draw
_SPEED, _TIMEOUT, _FRAMES_SKIPPED = 1.0, 30.0, 10


def measure(seconds: float) -> Iterator[Figure]:
    yield Figure("lock-step", lockstep_rate(seconds), "JPEG frames/s to one client")
    yield Figure("real time", real_time_rate(16, seconds), "frames/s to each of 16 cars")
    yield Figure("flat out", real_time_rate(16, seconds, 1000), "the same, at any time scale")


def lockstep_rate(seconds: float) -> float:
    """JPEG frames a second to one client, which waits for each before it steers."""
    with _clients(1, "--lockstep") as (driver,):
        driver.send("control", steering=0, throttle=0, brake=0)
        return rate_of(lambda: _steer_all([driver]), seconds)


def real_time_rate(cars: int, seconds: float, time_scale: float = 1.0) -> float:
    """Frames a second that each of so many clients gets, while all drive in one scene."""
    with _clients(cars, "--time-scale", str(time_scale)) as drivers:
        # Frames that were already waiting would flatter the rate.
        start = max(drivers[-1].steer()["time"] for _ in range(_FRAMES_SKIPPED))
        for driver in drivers[:-1]:
            while driver.steer()["time"] < start:
                pass
        return rate_of(lambda: _steer_all(drivers), seconds)


def _steer_all(drivers: list["_Driver"]) -> int:
    for driver in drivers:
        driver.steer()
    return 1


class _Driver:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), _TIMEOUT)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lines = self._socket.makefile("rb")
        self._last_cte: float | None = None

    def send(self, kind: str, **fields: object) -> None:
        self._socket.sendall(request(kind, **fields))

    def wait_for(self, kind: str) -> Message:
        for line in self._lines:
            message: Message = orjson.loads(line)
            if message["msg_type"] == kind:
                return message
        raise HairpinError("The server closed the connection during the benchmark.")

    def steer(self) -> Message:
        """Read a frame, and answer it so as to follow the path."""
        frame = self.wait_for("telemetry")
        cte = frame["cte"]
        drift = 0.0 if self._last_cte is None else cte - self._last_cte
        self._last_cte = cte
        self.send("control", steering=-cte - 5 * drift, throttle=_SPEED - frame["vel_z"], brake=0)
        return frame

    def close(self) -> None:
        self._lines.close()
        self._socket.close()


@contextlib.contextmanager
def _clients(count: int, *options: str) -> Iterator[list[_Driver]]:
    command = [sys.executable, "-m", "hairpin", "serve", "--port", "0", *options]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(server.kill)
        port = _port_of(server)
        drivers = [stack.enter_context(contextlib.closing(_Driver(port))) for _ in range(count)]
        for driver in drivers:
            driver.send("load_scene", scene_name=_SCENE)
        for driver in drivers:
            driver.wait_for("car_loaded")
        yield drivers


def _port_of(server: "subprocess.Popen[str]") -> int:
    line = ""
    for line in server.stderr or ():
        if match := re.search(r"Listening on \S+:(\d+)", line):
            return int(match[1])
    raise HairpinError(f"The server did not start: {line.strip()}")
