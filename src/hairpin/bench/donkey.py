"""The speed of `hairpin serve`, and an exported pilot's laps on it, through plain sockets."""

import base64
import contextlib
import io
import itertools
import logging
import re
import socket
import statistics
import subprocess
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import orjson
from PIL import Image

from hairpin.bench.timing import Measurement, Options, measure_rate
from hairpin.distributed.process import start_python
from hairpin.errors import HairpinError, InputError
from hairpin.extras import require_extra
from hairpin.integrations.donkey.listening import LOOPBACK
from hairpin.integrations.donkey.protocol import Message, request
from hairpin.maps.generators.donkey import UNITS_PER_METRE, donkey_scene
from hairpin.maps.scene import Lane
from hairpin.runs.outputs import is_output

if TYPE_CHECKING:
    from hairpin.integrations.onnx.hairpin_pilot import HairpinPilot

logger = logging.getLogger("hairpin")

_SCENE = "mini_monaco"  # Its walls make it the dearest to draw.
_SPEED, _TIMEOUT, _FRAMES_SKIPPED, _STALL_SECONDS = 1.0, 30.0, 10, 3.0


class _Client:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), _TIMEOUT)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lines = self._socket.makefile("rb")
        self._last_cte: float | None = None
        self.crossings: list[float] = []

    def send(self, kind: str, **fields: object) -> None:
        self._socket.sendall(request(kind, **fields))

    def wait_for(self, kind: str) -> Message:
        for line in self._lines:
            message: Message = orjson.loads(line)
            if message["msg_type"] == kind:
                return message
            if message["msg_type"] == "collision_with_starting_line":
                self.crossings.append(message["timeStamp"])
        raise HairpinError("The server closed the connection during the benchmark.")

    def step(self, steering: float, throttle: float, brake: float = 0) -> Message:
        self.send("control", steering=steering, throttle=throttle, brake=brake)
        return self.wait_for("telemetry")

    def steer(self) -> Message:
        """Read a frame, and answer it so as to follow the path."""
        frame = self.wait_for("telemetry")
        cte = frame["cte"]
        drift = 0.0 if self._last_cte is None else cte - self._last_cte
        self._last_cte = cte
        self.send("control", steering=-cte - 5 * drift, throttle=_SPEED - frame["vel_z"], brake=0)
        return frame

    def stand_at(self, node: int) -> Message:
        self.send("node_position", index=node)
        place = self.wait_for("node_position")
        del place["msg_type"], place["index"]
        self.send("reset_car")
        self.send("set_position", **place)
        return self.step(0, 0, brake=1)

    def close(self) -> None:
        self._lines.close()
        self._socket.close()


@contextlib.contextmanager
def _connect(count: int, scene: str, *flags: str) -> Iterator[list[_Client]]:
    """Start a server in another process, and yield clients whose cars are in `scene`."""
    command = ["-m", "hairpin", "serve", "--port", "0", *flags]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(start_python(command, stderr=subprocess.PIPE, text=True))
        line = ""
        for line in server.stderr or ():
            if port := re.search(r"Listening on \S+:(\d+)", line):
                break
        else:
            raise HairpinError(f"The server did not start: {line.strip()}")
        clients = [_Client(int(port[1])) for _ in range(count)]
        for client in clients:
            stack.callback(client.close)
            client.send("load_scene", scene_name=scene)
        for client in clients:
            client.wait_for("car_loaded")
        yield clients


def measure_server(options: Options) -> Iterator[Measurement]:
    seconds = options.seconds
    with _connect(1, _SCENE, "--lockstep") as clients:
        clients[0].send("control", steering=0, throttle=0, brake=0)
        rate = measure_rate(lambda: _steer_all(clients), seconds)
    yield Measurement("lock-step", rate, "JPEG frames/s to one client")
    yield Measurement("real time", time_real_time(16, seconds), "frames/s to each of 16 cars")
    yield Measurement("flat out", time_real_time(16, seconds, 1000), "the same, at any time scale")


def time_real_time(cars: int, seconds: float, time_scale: float = 1.0) -> float:
    """Return the frames a second that each client gets, while all drive in one scene."""
    with _connect(cars, _SCENE, "--time-scale", str(time_scale)) as clients:
        # Frames that were already waiting would flatter the rate.
        start = max(clients[-1].steer()["time"] for _ in range(_FRAMES_SKIPPED))
        for client in clients[:-1]:
            while client.steer()["time"] < start:
                pass
        return measure_rate(lambda: _steer_all(clients), seconds)


def _steer_all(clients: list[_Client]) -> int:
    for client in clients:
        client.steer()
    return 1


def measure_laps(options: Options) -> Iterator[Measurement]:
    """Drive an exported pilot as a car would, from JPEG frames, for `seconds` of simulated time.

    It has the part's own throttle cap, and then none. After a failure the car is put back on the
    road, and that lap's time does not count.
    """
    require_extra("onnx", "`bench laps`")
    from hairpin.integrations.onnx.hairpin_pilot import HairpinPilot

    if not (options.onnx and is_output(options.onnx, "export")):
        raise InputError(f"{options.onnx} is not a file that `hairpin export` has written.")
    scenes, caps = ("generated_track", "mini_monaco"), {"": {}, " uncapped": {"max_throttle": 1.0}}
    for (label, cap), scene in itertools.product(caps.items(), scenes):
        with _connect(1, scene, "--lockstep") as (client,):
            try:
                pilot = HairpinPilot(options.onnx, **cap)
                failures = _drive(client, pilot, donkey_scene(scene).lanes[0], options.seconds)
            except ValueError as error:
                raise InputError(str(error)) from error
        laps = list(itertools.pairwise(client.crossings))
        clean = [end - start for start, end in laps if not any(start < x <= end for x in failures)]
        yield Measurement(f"{scene}{label} clean laps", len(clean), f"of {len(laps)}")
        yield Measurement(f"{scene}{label} failures", len(failures), f"in {options.seconds:g} s")
        if clean:
            yield Measurement(f"{scene}{label} median lap", statistics.median(clean), "s")


def _drive(client: _Client, pilot: "HairpinPilot", lane: Lane, seconds: float) -> list[float]:
    """Return the times at which the car hit something, left the road or stalled."""
    frame, failures = client.step(0, 0, brake=1), []
    node, nodes, last_advance = frame["activeNode"], frame["totalNodes"], frame["time"]
    while frame["time"] < seconds:
        picture = Image.open(io.BytesIO(base64.b64decode(frame["image"])), formats=["JPEG"])
        frame = client.step(*pilot.run(np.asarray(picture), frame["speed"]))
        if 0 < (frame["activeNode"] - node) % nodes < nodes / 2:
            node, last_advance = frame["activeNode"], frame["time"]
        side = lane.right_width if frame["cte"] > 0 else lane.left_width
        is_off = abs(frame["cte"]) / UNITS_PER_METRE > side[frame["activeNode"]]
        if is_off or frame["hit"] != "none" or frame["time"] - last_advance > _STALL_SECONDS:
            logger.info("A failure at %.1f s, at node %d of %d.", frame["time"], node, nodes)
            failures.append(frame["time"])
            frame = client.stand_at(node := (node + 1) % nodes)
            last_advance = frame["time"]
            pilot.reset()
    return failures
