"""Whether onnxruntime makes the same decisions from a graph as the policy that it came from."""

import os
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array
from hairpin.errors import HairpinError
from hairpin.integrations.onnx.graph import MEMORY, graph_inputs
from hairpin.policy.neural import NetworkPolicy

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import

import onnxruntime

_TOLERANCE = 1e-4  # of an action, or of 1 if that is larger
_TIES = 0.01  # share of discrete choices that rounding may tip the other way


class Parity:
    """Both follow the same observations, each with its own memory."""

    def __init__(self, policy: NetworkPolicy, graph: bytes, agents: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.policy, self.inputs = policy, graph_inputs(policy)
        self.state = np.zeros((agents, policy.state_size), np.float32)
        self.memory = np.zeros((agents, policy.network.state_size), np.float32)
        self.expected: list[Array] = []
        self.found: list[Array] = []

    def act(self, obs: Mapping[str, Array], active: Array | slice = slice(None)) -> Array:
        """The policy's actions. Only those of `active` agents are compared."""
        decision, given = self.policy.forward(obs, self.state), {**obs, MEMORY: self.memory}
        action, *memory = self.session.run(None, {key: given[key] for key in self.inputs})
        self.state, self.memory = decision.state, memory[0] if memory else self.memory
        self.expected.append(decision.action[active])
        self.found.append(action[active])
        return decision.action

    def judge(self) -> tuple[int, float]:
        """The number of decisions and the largest difference, or HairpinError if they disagree."""
        expected, found = np.concatenate(self.expected), np.concatenate(self.found)
        differences = np.abs(found - expected.astype(float))
        wrong = ~(differences <= _TOLERANCE * np.maximum(np.abs(expected), 1))
        if wrong.mean() > (0 if isinstance(self.policy.action_space, spaces.Box) else _TIES):
            raise HairpinError(
                f"The ONNX graph's actions differ from those of {self.policy.name} by up to "
                f"{differences.max():.3g}, so nothing was written."
            )
        return len(expected), float(differences.max())
