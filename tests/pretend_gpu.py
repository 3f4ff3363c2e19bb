"""A device for machines without one. It computes on the processor, but is as strict as a GPU.

Its tensors claim to be on `meta`. Mixing them with ordinary ones, or reading them as NumPy arrays
without asking for a copy, is an error. Like Apple's, it has neither float64 nor `foreach` kernels.
"""

from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from hairpin.policy import devices

DEVICE, aten = torch.device("meta"), torch.ops.aten
TAKES_ORDINARY_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return _dispatch(function, arguments, options or {})

    def __repr__(self):
        return f"Elsewhere({self.held})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy) if isinstance(self, torch.nn.Parameter) else copy

    def numpy(self, force=False):
        if not force:
            raise TypeError("A tensor on a GPU cannot be a NumPy array.")
        return self.held.numpy().copy()

    def tolist(self):
        return self.held.tolist()


def _dispatch(function, arguments, options):
    target = options.get("device")
    operands = arguments[::2] if function.overloadpacket in TAKES_ORDINARY_INDICES else arguments
    tensors = [x for x in tree_leaves((operands, options)) if isinstance(x, torch.Tensor)]
    is_involved = any(isinstance(x, Elsewhere) for x in tree_leaves((arguments, options)))
    if not is_involved and target != DEVICE:
        return function(*arguments, **options)
    is_copy = function.overloadpacket in (aten.copy_, aten._to_copy)
    is_mixed = is_involved and any(x.ndim and not isinstance(x, Elsewhere) for x in tensors)
    if is_mixed and not is_copy:
        raise RuntimeError(f"{function} was given tensors on two devices.")
    held = tree_map(lambda x: x.held if isinstance(x, Elsewhere) else x, (arguments, options))
    result = function(*held[0], **held[1] | ({"device": devices.CPU} if target else {}))
    if target == devices.CPU or (function is aten.copy_.default and arguments[0].is_cpu):
        return result
    result = tree_map(lambda x: Elsewhere(x) if isinstance(x, torch.Tensor) else x, result)
    if function._schema.is_mutable or function.is_view:
        return return_and_correct_aliasing(function, arguments, options, result)
    return result


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return _dispatch(function, arguments, options or {})


class _Constructors(TorchFunctionMode):
    """These make their tensors out of the dispatcher's sight."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function in (torch.tensor, torch.as_tensor) and options.get("device") == DEVICE:
            return function(*arguments, **options | {"device": None}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], Elsewhere):
            return function(arguments[0].held, *arguments[1:], **options).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            parts = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            index = tuple(torch.as_tensor(x) if _is_array(x) else x for x in parts)
            rest = [torch.tensor(x) if isinstance(x, int | float) else x for x in arguments[2:]]
            if isinstance(arguments[0], Elsewhere):
                arguments = arguments[0], index, *(x.to(arguments[0].dtype) for x in rest)
        return function(*arguments, **options)


def _is_array(index):
    return isinstance(index, list) or type(index).__name__ == "ndarray"


@contextmanager
def pretend_gpu():
    """Within it, `mps` is this device, and so is `auto` on a machine without CUDA."""
    with pytest.MonkeyPatch.context() as patch, _Operators(), _Constructors():
        patch.setattr("hairpin.algorithms.adam.Adam.fused", False)
        patch.setattr(torch, "inference_mode", torch.no_grad)  # which keeps operators simple
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        patch.setattr(devices, "_MPS", DEVICE)
        yield DEVICE
