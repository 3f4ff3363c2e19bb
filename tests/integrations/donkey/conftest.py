import base64
import contextlib
import io
import json
import math
import socket

import numpy as np
import pytest
from PIL import Image

from hairpin.integrations.donkey.server import make_server


class Wire:
    """A client on a real socket, which shares no code with the server."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.lines = self.socket.makefile("rb")
        self.crossings = []

    def send(self, kind, **fields):
        quoted = {key: str(value) for key, value in fields.items()}
        self.socket.sendall(json.dumps({"msg_type": kind, **quoted}).encode())

    def read(self, kind):
        """The next message but for crossings of the start line. It must be of this kind."""
        line = self.lines.readline()
        assert line.endswith(b"}\n")
        message = json.loads(line.decode("ascii"))
        if message["msg_type"] == "collision_with_starting_line":
            self.crossings.append(message)
            return self.read(kind)
        assert message["msg_type"] == kind
        return message

    def load(self, scene):
        self.read("scene_selection_ready")
        self.send("load_scene", scene_name=scene)
        self.read("car_loaded")
        return self

    def join(self):
        self.read("car_loaded")
        return self

    def sync(self):
        """Wait until the server has dealt with all that was sent, and has had nothing to say."""
        self.send("get_protocol_version")
        assert self.read("protocol_version")["version"] == "2"

    def step(self, steering=0, throttle=0, brake=0, times=1):
        for _ in range(times):
            self.send("control", steering=steering, throttle=throttle, brake=brake)
            frame = self.read("telemetry")
        return frame

    def teleport(self, x, z, yaw=0):
        turn = {"Qy": math.sin(math.radians(yaw / 2)), "Qw": math.cos(math.radians(yaw / 2))}
        self.send("set_position", pos_x=x, pos_y=0.5, pos_z=z, Qx=0, Qz=0, **turn)

    def node(self, index):
        self.send("node_position", index=index)
        return self.read("node_position")

    def picture(self, key="image"):
        return Image.open(io.BytesIO(base64.b64decode(self.step()[key], validate=True)))

    def pixels(self):
        return np.asarray(self.picture()).astype(int)

    def wait_until_closed(self):
        with contextlib.suppress(ConnectionError):
            while self.lines.read1():
                pass

    def close(self):
        self.lines.close()
        self.socket.close()


@pytest.fixture
def serve():
    """Starts a server, in lock-step unless told otherwise. Gives a function that connects to it."""
    with contextlib.ExitStack() as stack:

        def start(**options):
            port = stack.enter_context(make_server(**{"lockstep": True} | options).in_thread())
            return lambda: stack.enter_context(contextlib.closing(Wire(port)))

        yield start
