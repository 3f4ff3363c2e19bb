"""A donkeycar part that drives by an ONNX file from `hairpin export`.

It needs only numpy and onnxruntime. Copy both files into the car's folder, and in manage.py, before
the DriveMode part is added, write:

    from hairpin_pilot import HairpinPilot

    V.add(
        HairpinPilot("pilot.onnx", max_throttle=0.3),
        inputs=["cam/image_array"],
        outputs=["pilot/angle", "pilot/throttle"],
        run_condition="run_pilot",
    )

This has been run against Hairpin's simulator only. Try it first with the wheels off the ground.
"""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import

import onnxruntime

FORMAT = 1


class HairpinPilot:
    def __init__(self, model: str | os.PathLike[str], max_throttle: float = 0.3) -> None:
        """Throttle is cut off at `max_throttle`, forwards and backwards."""
        if not 0 <= max_throttle <= 1:
            raise ValueError(f"max_throttle should be from 0 to 1, not {max_throttle}.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # idle ones spin, and the camera needs the cores
        self.session = onnxruntime.InferenceSession(
            os.fspath(model), options, providers=["CPUExecutionProvider"]
        )
        facts = json.loads(self.session.get_modelmeta().custom_metadata_map.get("hairpin", "{}"))
        if facts.get("format") != FORMAT or not facts["image"]:
            raise ValueError(f"{model} is not a camera policy exported with this part.")
        self.facts, self.max_throttle = facts, max_throttle
        # In donkeycar, positive steering turns right.
        self.sign = -1.0 if facts["positive_steering"] == "left" else 1.0
        self.shapes = {each.name: tuple(each.shape[1:]) for each in self.session.get_inputs()}
        self.reset()

    def reset(self) -> None:
        """Forget the drive so far, as when the car has been put back on the track."""
        self.remembered = {
            name: np.zeros((1, *shape), np.float32)
            for name, shape in self.shapes.items()
            if name != self.facts["image"]
        }
        self.frames, self.controls = 0, (0.0, 0.0)

    def run(self, image: Any, speed: float | None = None) -> tuple[float, float]:
        """Steering and throttle for a uint8 RGB image. Until the camera has one, the car stands.

        `speed` is in m/s, and needed only by a policy that was trained to observe it.
        """
        if image is None:
            return 0.0, 0.0
        if self.frames % self.facts["action_repeat"] == 0:
            self.controls = self._decide(np.asarray(image), speed)
        self.frames += 1
        return self.controls

    def _decide(self, image: Any, speed: float | None) -> tuple[float, float]:
        key, remembered = self.facts["image"], self.remembered
        if image.dtype != np.uint8 or image.shape != self.shapes[key]:
            raise ValueError(
                f"The policy takes uint8 images of {self.shapes[key]}, not {image.dtype} ones of "
                f"{image.shape}. Check IMAGE_H, IMAGE_W and IMAGE_DEPTH in myconfig.py."
            )
        if "state" in remembered:
            if speed is None:
                raise ValueError("This policy observes its speed: add 'enc/speed' to the inputs.")
            remembered["state"][0, 0] = np.clip(speed / self.facts["top_speed"], -1, 1)
        action, *memory = self.session.run(None, {key: image[None], **remembered})
        if not np.isfinite(action).all():
            raise ValueError("The policy gave an action that is NaN or infinite.")
        steering, throttle = np.clip(action[0], (-1, -self.max_throttle), (1, self.max_throttle))
        if memory:
            remembered["memory"] = memory[0]
        # The policy is told what the car really did, which is the throttle after its cap.
        for name, start in (("history", 0), ("state", 1)):
            if name in remembered:
                actions = remembered[name][0, start:]
                actions[:] = [steering, throttle, *actions[:-2]]
        return self.sign * float(steering), float(throttle)
