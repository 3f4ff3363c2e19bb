"""A donkeycar part that drives by an ONNX file from `hairpin export`.

It needs only numpy and onnxruntime, which on a Raspberry Pi needs a 64-bit system. Copy both files
into the car's folder, and start the car without --model:

    python manage.py drive --myconfig hairpin_pilot.py

Your myconfig.py is read as usual, and may also have these lines:

    HAIRPIN_MAX_THROTTLE = 0.3    # the pilot's throttle is cut off here
    HAIRPIN_MODEL = "pilot.onnx"  # needed only if the folder has several

This has been run against Hairpin's simulator only. Try it first with the wheels off the ground.
"""

from __future__ import annotations

import json
import os
import runpy
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import

import onnxruntime

FORMAT, _MAX_THROTTLE = 1, 0.3
_USUAL_RATE = 20  # donkeycar's DRIVE_LOOP_HZ
_RATE_TOLERANCE = 0.25


class HairpinPilot:
    def __init__(
        self,
        model: str | os.PathLike[str],
        max_throttle: float = _MAX_THROTTLE,
        loop_rate: float | None = None,
    ) -> None:
        """Throttle is cut off at `max_throttle`, forwards and backwards.

        `run` is called `loop_rate` times a second, by default as often as in the policy's training.
        """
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
        rate = facts.get("tick_rate") or _USUAL_RATE
        frames = facts["action_repeat"] * (loop_rate or rate) / rate  # for each decision
        self.repeat = max(round(frames), 1)
        if abs(frames / self.repeat - 1) > _RATE_TOLERANCE:
            print(f"Warning: {model} learnt at {rate:g} Hz, but DRIVE_LOOP_HZ is {loop_rate:g}.")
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

    def run(
        self,
        image: Any,
        speed: float | None = None,
        steering: float | None = None,
        throttle: float | None = None,
    ) -> tuple[float, float]:
        """Steering and throttle for a uint8 RGB image. Until the camera has one, the car stands.

        `speed` is in m/s, and needed only by a policy that was trained to observe it. `steering`
        and `throttle` are what the car was last told, by anybody. By default they are this part's.
        """
        if image is None:
            return 0.0, 0.0
        if self.frames % self.repeat == 0:
            self._remember(
                self.controls[0] if steering is None else steering,
                self.controls[1] if throttle is None else throttle,
            )
            self.controls = self._decide(np.asarray(image), speed)
        self.frames += 1
        return self.controls

    def _remember(self, steering: float, throttle: float) -> None:
        latest = np.clip([self.sign * steering, throttle], -1, 1)
        for name, start in (("history", 0), ("state", 1)):
            if name in self.remembered:
                actions = self.remembered[name][0, start:]
                actions[:] = [*latest, *actions[:-2]]

    def _decide(self, image: Any, speed: float | None) -> tuple[float, float]:
        key, remembered = self.facts["image"], self.remembered
        if image.dtype != np.uint8 or image.shape != self.shapes[key]:
            raise ValueError(
                f"The policy takes uint8 images of {self.shapes[key]}, not {image.dtype} ones of "
                f"{image.shape}. Check IMAGE_H, IMAGE_W and IMAGE_DEPTH in myconfig.py."
            )
        if "state" in remembered:
            if speed is None:
                raise ValueError("This policy observes its speed, but the car has no 'enc/speed'.")
            remembered["state"][0, 0] = np.clip(speed / self.facts["top_speed"], -1, 1)
        action, *memory = self.session.run(None, {key: image[None], **remembered})
        if not np.isfinite(action).all():
            raise ValueError("The policy gave an action that is NaN or infinite.")
        steering, throttle = np.clip(action[0], (-1, -self.max_throttle), (1, self.max_throttle))
        if memory:
            remembered["memory"] = memory[0]
        return self.sign * float(steering), float(throttle)


def install(settings: dict[str, Any], folder: Path) -> None:
    """Have the vehicle that manage.py is about to build take this pilot, with those `settings`.

    donkeycar has no setting for a part of one's own. The pilot goes in before the first part that
    reads its throttle. It runs in every mode, so that it knows the past when it is handed the car.
    """
    from donkeycar.vehicle import Vehicle

    named = settings.get("HAIRPIN_MODEL")
    models = [folder / named] if named else sorted(folder.glob("*.onnx"))
    if len(models) != 1 or not models[0].is_file():
        raise ValueError(f"Set HAIRPIN_MODEL in myconfig.py to one of the .onnx files in {folder}.")
    cap, rate = settings.get("HAIRPIN_MAX_THROTTLE", _MAX_THROTTLE), settings.get("DRIVE_LOOP_HZ")
    pilot, add = HairpinPilot(models[0], cap, rate or _USUAL_RATE), Vehicle.add

    def add_pilot_first(vehicle: Any, part: Any, *arguments: Any, **options: Any) -> None:
        if "pilot/angle" in options.get("outputs", ()):
            raise ValueError("The car has another pilot. Start it without --model.")
        if "pilot/throttle" in options.get("inputs", ()):
            Vehicle.add = add
            inputs = ["cam/image_array", "enc/speed", "steering", "throttle"]
            add(vehicle, pilot, inputs=inputs, outputs=["pilot/angle", "pilot/throttle"])
            print(f"Hairpin's pilot is {models[0].name}, with its throttle cut off at {cap:g}.")
        add(vehicle, part, *arguments, **options)

    Vehicle.add = add_pilot_first


if __name__ == "config":  # as which donkeycar runs the file that --myconfig names
    _folder, _settings = Path(__file__).parent, {}
    for _file in filter(Path.exists, (_folder / "config.py", _folder / "myconfig.py")):
        _settings.update({k: x for k, x in runpy.run_path(str(_file)).items() if k.isupper()})
    install(_settings, _folder)
    globals().update(_settings)
