"""Drive an exported policy round Donkey's tracks as a car would: by its part, from JPEG frames.

    hairpin export RUN --onnx car/pilot.onnx
    python benchmarks/donkey_laps.py car/pilot.onnx

The simulator is Hairpin's server, in lock-step, reached through a plain socket. After a failure the
car is put back on the road a little further on, and that lap's time does not count.
"""

import argparse
import base64
import io
import json
import runpy
import socket
from pathlib import Path

import numpy as np
from hairpin.integrations.donkey.serving import make_server
from PIL import Image

from hairpin.maps.generators.donkey import UNITS_PER_METRE, donkey_scene

STALL_SECONDS = 3.0
LONGEST_LAP_SECONDS = 300.0


class Car:
    def __init__(self, connection, scene):
        self.connection, self.lines, self.crossings = connection, connection.makefile("rb"), []
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.read("scene_selection_ready")
        self.send("load_scene", scene_name=scene)
        self.read("car_loaded")

    def send(self, kind, **fields):
        quoted = {key: str(value) for key, value in fields.items()}
        self.connection.sendall(json.dumps({"msg_type": kind, **quoted}).encode())

    def read(self, kind):
        while (message := json.loads(self.lines.readline()))["msg_type"] != kind:
            if message["msg_type"] == "collision_with_starting_line":
                self.crossings.append(message["timeStamp"])
        return message

    def step(self, steering, throttle, brake=0):
        self.send("control", steering=steering, throttle=throttle, brake=brake)
        return self.read("telemetry")

    def stand_at(self, node):
        self.send("node_position", index=node)
        place = self.read("node_position")
        del place["msg_type"], place["index"]
        self.send("reset_car")
        self.send("set_position", **place)
        return self.step(0, 0, brake=1)


def failure(frame, lane, last_advance):
    """Off the road is as in `hairpin eval`: the car's centre has left it."""
    side = lane.right_width if frame["cte"] > 0 else lane.left_width
    if frame["hit"] != "none":
        return f"hit {frame['hit']}"
    if abs(frame["cte"]) / UNITS_PER_METRE > side[frame["activeNode"]]:
        return "off the road"
    return "stalled" if frame["time"] - last_advance > STALL_SECONDS else None


def drive(car, pilot, lane, laps):
    """The times of clean laps, and each failure as its time, cause and node."""
    frame, failures = car.step(0, 0, brake=1), []
    node, last_advance = frame["activeNode"], frame["time"]
    while len(car.crossings) <= laps and frame["time"] < laps * LONGEST_LAP_SECONDS:
        picture = Image.open(io.BytesIO(base64.b64decode(frame["image"])), formats=["JPEG"])
        frame = car.step(*pilot.run(np.asarray(picture), frame["speed"]))
        nodes = frame["totalNodes"]
        if 0 < (frame["activeNode"] - node) % nodes < nodes / 2:
            node, last_advance = frame["activeNode"], frame["time"]
        if cause := failure(frame, lane, last_advance):
            failures.append((frame["time"], cause, node))
            frame = car.stand_at(node := (node + 1) % nodes)
            last_advance = frame["time"]
            pilot.reset()
    spans = zip(car.crossings, car.crossings[1:], strict=False)
    clean = [end - start for start, end in spans if not any(start < x[0] <= end for x in failures)]
    return clean, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("onnx", type=Path)
    parser.add_argument("--scenes", nargs="+", default=["generated_track", "mini_monaco"])
    parser.add_argument("--laps", type=int, default=10)
    parser.add_argument("--max-throttle", type=float, default=1.0)
    options = parser.parse_args()
    part = runpy.run_path(options.onnx.with_name("hairpin_pilot.py"))["HairpinPilot"]
    for scene in options.scenes:
        pilot, lane = part(options.onnx, options.max_throttle), donkey_scene(scene).lanes[0]
        with (
            make_server(lockstep=True).in_thread() as port,
            socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
        ):
            clean, failures = drive(Car(connection, scene), pilot, lane, options.laps)
        times = ", ".join(f"{seconds:.2f}" for seconds in clean) or "none"
        print(f"{scene}: {len(clean)} clean laps of {options.laps}, {len(failures)} failures")
        print(f"  lap times, s: {times}", flush=True)
        for seconds, cause, node in failures:
            print(f"  at {seconds:.1f} s, node {node}: {cause}")


if __name__ == "__main__":
    main()
