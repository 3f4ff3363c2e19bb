"""All that lies between an observation and an action, as one ONNX graph, and its check."""

import io
import json
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import onnx
import torch
from gymnasium import spaces
from torch import Tensor, nn

from hairpin.arrays import Array
from hairpin.errors import HairpinError, InputError
from hairpin.integrations.onnx.policy import (
    ACTION,
    FORMAT,
    MEMORY,
    NEXT_MEMORY,
    TRAINED_ON,
    open_session,
)
from hairpin.policy.distributions import Beta, Categorical, Distribution, Gaussian, Squashed
from hairpin.policy.neural import NetworkPolicy, shrink_frames

_OPSET, _IR_VERSION = 18, 8  # the oldest that torch writes, for the old runtimes found on cars
_TOLERANCE = 1e-4  # of an action, or of 1 if that is larger
_TIES = 0.01  # share of discrete choices that rounding may tip the other way


def graph_inputs(policy: NetworkPolicy) -> dict[str, spaces.Box]:
    """Describe one agent's observations, with whole frames, and then any memory."""
    inputs = {}
    for key, box in policy.observation_space.items():
        if key in (MEMORY, ACTION, NEXT_MEMORY):
            raise InputError(f"{policy.name} observes '{key}', a name that the graph itself needs.")
        assert isinstance(box, spaces.Box)
        inputs[key] = box
    if (view := policy.view) and "camera" in inputs:
        inputs["camera"] = spaces.Box(0, 255, (view.frame_height, view.frame_width, 3), np.uint8)
    if policy.memory_size:
        inputs[MEMORY] = spaces.Box(-np.inf, np.inf, (policy.memory_size,))
    return inputs


def onnx_bytes(policy: NetworkPolicy, facts: Mapping[str, Any]) -> bytes:
    """Export for batches of any size. `facts` are stored as JSON, in the metadata `hairpin`."""
    inputs = graph_inputs(policy)
    # With an example of one row, that would be taken for the only size.
    rows = [torch.from_numpy(np.zeros((2, *box.shape), box.dtype)) for box in inputs.values()]
    batch = torch.export.Dim("batch")
    try:
        with _quiet():
            program = torch.onnx.export(
                _Driver(policy, list(inputs)).eval(),
                (rows,),
                input_names=list(inputs),
                output_names=[ACTION, NEXT_MEMORY][: 1 + (MEMORY in inputs)],
                dynamic_shapes=([{0: batch}] * len(rows),),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise InputError(f"The network of {policy.name} cannot be exported: {cause}") from error
    assert program is not None
    model = program.model_proto
    # Where it cannot keep the batch free, the exporter silently settles for the example's.
    if any(each.type.tensor_type.shape.dim[0].dim_value for each in model.graph.input):
        raise InputError(
            f"The network of {policy.name} cannot be exported for batches of any size. In your own "
            "code, write x.shape[0] in place of len(x)."
        )
    _strip_notes(model)
    model.ir_version = _IR_VERSION
    # An export is known by the short entry at its very end.
    metadata = {TRAINED_ON: sorted(policy.trained_on), "hairpin": {"format": FORMAT, **facts}}
    onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in metadata.items()})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def check_parity(
    policy: NetworkPolicy, graph: bytes, steps: Iterable[tuple[Mapping[str, Array], Array, Array]]
) -> tuple[int, float]:
    """Raise HairpinError unless onnxruntime decides from the graph as the policy did.

    Each step has observations, the policy's actions, and which agents count. Return the number of
    decisions and the largest difference.
    """
    session, pairs = open_session(graph), []
    memory: list[Array] = []
    for obs, expected, active in steps:
        memory = memory or [np.zeros((len(active), policy.memory_size), np.float32)]
        given = {**obs, MEMORY: memory[0]}
        found, *memory = session.run(None, {key: given[key] for key in graph_inputs(policy)})
        pairs.append((expected[active], found[active]))
    expected, found = map(np.concatenate, zip(*pairs, strict=True))
    differences = np.abs(found - expected.astype(float))
    wrong = ~(differences <= _TOLERANCE * np.maximum(np.abs(expected), 1))
    if wrong.mean() > (0 if isinstance(policy.action_space, spaces.Box) else _TIES):
        raise HairpinError(
            f"The ONNX graph's actions differ from those of {policy.name} by up to "
            f"{differences.max():.3g}, so nothing was written."
        )
    return len(expected), float(differences.max())


class _Driver(nn.Module):
    def __init__(self, policy: NetworkPolicy, names: list[str]) -> None:
        super().__init__()
        self.network, self.view, self.names = policy.network, policy.view, names
        self.stacking = policy.stacking

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        obs = dict(zip(self.names, inputs, strict=True))
        memory = obs.pop(MEMORY, torch.zeros(inputs[0].shape[0], 0))
        if self.stacking:
            obs, kept = self.stacking.observe(obs, memory)
            output, distribution = self.network(obs, memory).output, self.network.distribution
            action = _as_action(distribution, distribution.best(output))
            return action, self.stacking.remember(kept, action)
        for key, space in self.network.observation_space.items():
            if self.view and obs[key].shape[1:] != space.shape:
                obs[key] = shrink_frames(obs[key], self.view)
        prediction, distribution = self.network(obs, memory), self.network.distribution
        action = _as_action(distribution, distribution.best(prediction.output))
        return (action, prediction.state) if MEMORY in self.names else (action,)


def _as_action(distribution: Distribution, sample: Tensor) -> Tensor:
    """Do what `to_action` does with NumPy, as float32 or, for choices, int64."""
    if isinstance(distribution, Categorical):
        start = sample.new_tensor(distribution.space.start.tolist())
        return sample.reshape(-1, *start.shape) + start
    assert isinstance(distribution, Gaussian | Beta | Squashed)
    sample = sample.tanh() if isinstance(distribution, Squashed) else sample
    box = distribution.space
    constants = distribution.middle, distribution.reach, box.low, box.high
    middle, reach, low, high = (sample.new_tensor(each.tolist()) for each in constants)
    return (middle + reach * sample.reshape(-1, *box.shape)).clamp(low, high)


def _strip_notes(message: Any) -> None:
    """The exporter notes where each operation came from, with paths on this machine."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _strip_notes(part)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks of its own internals, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
