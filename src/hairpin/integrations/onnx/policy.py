"""An exported ONNX file as a policy, so that what is shipped can be measured."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array, Floats
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.sim.sensors import FrameView
from hairpin.envs.contract import Environment
from hairpin.errors import InputError
from hairpin.policy.base import Decision, Policy
from hairpin.policy.neural import HISTORY

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import

import onnxruntime

FORMAT, TRAINED_ON = 1, "hairpin_trained_on"
MEMORY, ACTION, NEXT_MEMORY = "memory", "action", "next_memory"


def open_session(graph: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxPolicy(Policy):
    """Its state is the graph's memory, followed by the history of actions if it observes one."""

    only_observes = True

    def __init__(self, path: Path) -> None:
        self.name, self.is_mirrored = str(path), False
        try:
            self.session = open_session(path.read_bytes())
        except Exception as error:  # onnxruntime's errors share no other base
            raise InputError(f"{path} is damaged, or not an ONNX file.") from error
        try:
            metadata = self.session.get_modelmeta().custom_metadata_map
            self._read_facts(json.loads(metadata["hairpin"]))
            self.trained_on = frozenset(map(str, json.loads(metadata.get(TRAINED_ON, "[]"))))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = "was not written by `hairpin export`, or is from a later version"
            raise InputError(f"{path} {cause}.") from error

    def _read_facts(self, facts: dict[str, Any]) -> None:
        if facts["format"] != FORMAT:
            raise ValueError(facts["format"])
        boxes = {each.name: _box(each) for each in self.session.get_inputs()}
        self.memory_size = boxes.pop(MEMORY).shape[0] if MEMORY in boxes else 0
        self.observation_space = spaces.Dict(list(boxes.items()))
        action = self.session.get_outputs()[0]
        self.action_space = _box(action) if action.type == "tensor(float)" else None
        self.image, self.top_speed = facts["image"], facts["top_speed"]
        self.action_repeat, self.steering = facts["action_repeat"], facts["positive_steering"]
        self.history_size = boxes[HISTORY].shape[0] if self.image and HISTORY in boxes else 0
        self.state_size = self.memory_size + self.history_size
        self.preset = "donkey" if self.image else "race"
        # The first exports lack these.
        self.view = FrameView(**facts["view"]) if facts.get("view") else None
        self.tick_rate = facts.get("tick_rate")
        self.sha256: str | None = facts.get("weights_sha256")

    def weights_sha256(self) -> str | None:
        return self.sha256

    def adapt_to(self, config: Config) -> tuple[Policy, Config]:
        """Give a camera policy the frames, inputs and steering that it has on a car."""
        if not (self.image and config.task == "race"):
            return self, config
        height, width, _ = self.observation_space[self.image].shape or ()
        changes = {
            "sensor": "camera",
            "camera": {"height": height, "width": width},
            "action_repeat": self.action_repeat,
            "race": {
                "history": self.history_size // 2,
                "tick_rate": self.tick_rate or config.sim.race.tick_rate,
            },
        }
        if "state" in self.observation_space.spaces:
            changes["race"]["state"], changes["car"] = True, {"top_speed": self.top_speed}
        policy = copy.copy(self)
        policy.is_mirrored = self.steering != "left" and config.convention != "hairpin"
        return policy, apply_overrides(config, {"sim": changes})

    def bind(self, env: Environment) -> None:
        super().bind(env)
        self._check({key: box.shape or () for key, box in env.observation_space.items()})
        shape = tuple(self.session.get_outputs()[0].shape[1:])
        is_continuous = isinstance(env.action_space, spaces.Box)
        if (shape, self.action_space is not None) != (env.action_space.shape, is_continuous):
            raise InputError(f"The actions of {self.name} do not fit {env.action_space}.")

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        self._check({key: np.shape(rows)[1:] for key, rows in obs.items()})
        memory, history = np.hsplit(state, [self.memory_size])
        given = {HISTORY: history, **obs}
        inputs = {k: np.asarray(given[k], box.dtype) for k, box in self.observation_space.items()}
        action, *after = self.session.run(None, inputs | ({MEMORY: memory} if memory.size else {}))
        if self.history_size:
            after.append(np.hstack([action, inputs[HISTORY]])[:, : self.history_size])
        if self.is_mirrored:
            action = action * np.array([-1, 1], np.float32)
        return Decision(action, np.hstack(after) if after else state)

    def _check(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        given = {HISTORY: (self.history_size,), **shapes}
        for key, box in self.observation_space.items():
            if given.get(key) != box.shape:
                found = ", ".join(f"'{name}' {shape}" for name, shape in shapes.items())
                raise InputError(
                    f"{self.name} observes '{key}' {box.shape}, but is given {found}. "
                    "Name the setup that it was trained in, with --setup."
                )


def _box(tensor: Any) -> spaces.Box:
    shape = tuple(map(int, tensor.shape[1:]))
    if tensor.type == "tensor(uint8)":
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape)
