"""What a zip holds, checked, and the same whichever version of SB3 saved it.

Two members matter: `data`, which is JSON, and the policy's weights. Every size is checked before it
is read or allocated. Other flaws surface as built-in exceptions.
"""

import base64
import io
import json
import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, get_args

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Floats
from hairpin.config.network import Activation
from hairpin.errors import InputError
from hairpin.integrations.sb3.pickles import (
    MALFORMED,
    cause_of,
    items_of,
    read_actions,
    read_observations,
    read_pickle,
    texts_in,
)
from hairpin.integrations.sb3.vec_normalize import Normalisation, read_normalisation

NATURE_CNN = (32, 8, 4), (64, 4, 2), (64, 3, 1)  # channels, kernel size and stride
LARGEST_DATA, LARGEST_WEIGHTS = 64 * 2**20, 256 * 2**20  # bytes, unpacked
_LARGEST_LISTING = 2**20
_SHARERS = 3  # names under which SB3 lists one features extractor
_STORAGES = {"torch.FloatStorage": "f4", "torch.DoubleStorage": "f8", "torch.HalfStorage": "f2"}
_EXTRACTORS = "FlattenExtractor", "NatureCNN", "CombinedExtractor"
_ALGORITHMS = {  # by the package of the policy's class
    "sac": "SAC",
    "td3": "TD3 or DDPG",
    "dqn": "DQN",
    "tqc": "TQC",
    "qrdqn": "QR-DQN",
    "crossq": "CrossQ",
    "ars": "ARS",
    "recurrent": "RecurrentPPO",
    "maskable": "MaskablePPO",
}


class Layer(NamedTuple):
    weight: Floats
    bias: Floats


Extractor = dict[str | None, list[Layer]]
"""Each observation has three convolutions and a dense layer, or none if it is only flattened."""


@dataclass(frozen=True)
class Model:
    observations: dict[str | None, spaces.Box]
    """These are as `read_observations` gives them. Images have their channels first."""
    actions: spaces.Space[Any]
    extractors: list[Extractor]
    """There is one that is shared, or the actor's and then the critic's."""
    trunk: list[Layer]
    actor: list[Layer]
    critic: list[Layer]
    log_std: Floats | None
    activation: Activation
    divides_images: bool
    normalisation: Normalisation
    gamma: float


def read_model(path: Path) -> Model:
    try:
        data, packed_weights = read_archive(path)
        _check_algorithm(data)
        return _model(path, data, _Weights(read_weights(packed_weights)))
    except InputError as error:
        raise InputError(f"Cannot import {path}: {error}.") from error
    except MALFORMED as error:
        raise InputError(f"{path} is damaged, or not an SB3 model: {cause_of(error)}.") from error


def map_shape(image: tuple[int, ...]) -> tuple[int, int, int]:
    """Return the channels, height and width of what the convolutions make of an image."""
    _, height, width = image
    for _, kernel, stride in NATURE_CNN:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return NATURE_CNN[-1][0], height, width


def _check_algorithm(data: Mapping[str, Any]) -> None:
    """Judge by the readable copies that SB3 stores beside its pickles."""
    policy, options = data["policy_class"], data.get("policy_kwargs") or {}
    module = str(policy["__module__"])
    if not module.startswith(("stable_baselines3.", "sb3_contrib.")):
        raise InputError(f"its policy is the custom class {module[:100]}.{_own_name(policy)}")
    if module != "stable_baselines3.common.policies":
        name = _ALGORITHMS.get(module.split(".")[-2], module[:100])
        raise InputError(f"it was trained by {name}, and only PPO is supported")
    if "clip_range" not in data:
        name = "TRPO" if "cg_max_steps" in data else "A2C"
        raise InputError(f"it was trained by {name}, and only PPO is supported")
    if data.get("use_sde"):
        raise InputError("it explores with gSDE (use_sde), which is not supported")
    extractor = _class_name(options.get("features_extractor_class"), "stable_baselines3.")
    if extractor not in (None, *_EXTRACTORS):
        raise InputError(f"it has the custom features extractor {extractor}")


def _own_name(entry: Mapping[str, Any]) -> str:
    """Whether a class was pickled by name or whole, its name is the first capitalised word."""
    texts = texts_in(base64.b64decode(entry[":serialized:"]))
    names = (text for text in texts if text.isidentifier() and text.lstrip("_")[:1].isupper())
    return next((name[:100] for name in names if name != "ABCMeta"), "?")


def _class_name(described: Any, library: str) -> str | None:
    """Parse `<class 'module.Name'>`. The module is dropped only if it is part of `library`."""
    if described is None:
        return None
    name = re.sub(r"^<class '(.*)'>$", r"\1", str(described)[:200])
    return name.rpartition(".")[2] if name.startswith(library) else name


def _activation(described: Any) -> Activation:
    name = _class_name(described, "torch.nn.") or "Tanh"
    known: dict[str, Activation] = {each.replace("_", ""): each for each in get_args(Activation)}
    if name.lower() not in known:
        raise InputError(f"its activation is {name}, not one of {', '.join(known.values())}")
    return known[name.lower()]


class _Weights:
    """Hands out each weight once, so that any which have no place are noticed."""

    def __init__(self, arrays: dict[str, Floats]) -> None:
        self.left = arrays

    def take(self, name: str, *shape: int | None) -> Floats:
        """None stands for any size."""
        found = self.left.pop(name)
        fits = all(b in (a, None) for a, b in zip(found.shape, shape, strict=False))
        if not (fits and found.ndim == len(shape) and found.size and found.dtype.kind == "f"):
            raise ValueError(f"the weight '{name}' does not fit its spaces or the layer before")
        if not np.isfinite(found).all():
            raise InputError(f"its weight '{name}' is NaN or infinite")
        return found

    def layer(self, name: str, *shape: int | None) -> Layer:
        weight = self.take(f"{name}.weight", *shape)
        return Layer(weight, self.take(f"{name}.bias", len(weight)))

    def mlp(self, name: str, inputs: int) -> tuple[list[Layer], int]:
        """Also return its width. Activations take the odd numbers."""
        layers: list[Layer] = []
        while f"{name}.{2 * len(layers)}.weight" in self.left:
            layers.append(self.layer(f"{name}.{2 * len(layers)}", None, inputs))
            inputs = len(layers[-1].bias)
        return layers, inputs

    def extractor(self, name: str, observations: Mapping[str | None, spaces.Box]) -> Extractor:
        return {
            key: self._cnn(name if key is None else f"{name}.extractors.{key}", box.shape)
            for key, box in observations.items()
        }

    def _cnn(self, name: str, image: tuple[int, ...]) -> list[Layer]:
        if f"{name}.cnn.0.weight" not in self.left:
            return []
        layers, inputs = [], image[0]
        for index, (channels, kernel, _) in enumerate(NATURE_CNN):
            layers.append(self.layer(f"{name}.cnn.{2 * index}", channels, inputs, kernel, kernel))
            inputs = channels
        return [*layers, self.layer(f"{name}.linear.0", None, math.prod(map_shape(image)))]


def _model(path: Path, data: Mapping[str, Any], weights: _Weights) -> Model:
    options = data.get("policy_kwargs") or {}
    activation = _activation(options.get("activation_fn"))
    observations = read_observations(data["observation_space"])
    actions = read_actions(data["action_space"])
    extractors = [weights.extractor("features_extractor", observations)]
    # From version 1.7 the actor's is listed twice, and so is the critic's if it is the same one.
    weights.extractor("pi_features_extractor", observations)
    critics = weights.extractor("vf_features_extractor", observations)
    if not options.get("share_features_extractor", True) and any(critics.values()):
        extractors.append(critics)
    width = sum(
        len(layers[-1].bias) if layers else math.prod(observations[key].shape)
        for key, layers in extractors[0].items()
    )
    trunk, width = weights.mlp("mlp_extractor.shared_net", width)  # before version 1.8
    actor, actor_width = weights.mlp("mlp_extractor.policy_net", width)
    critic, critic_width = weights.mlp("mlp_extractor.value_net", width)
    outputs = spaces.flatdim(actions)
    actor.append(weights.layer("action_net", outputs, actor_width))
    critic.append(weights.layer("value_net", 1, critic_width))
    log_std = weights.take("log_std", outputs) if isinstance(actions, spaces.Box) else None
    if weights.left:
        raise InputError(f"it has a custom network, with the weight '{min(weights.left)[:100]}'")
    layers = extractors, trunk, actor, critic
    normalisation = read_normalisation(path, data, observations)
    scaling = bool(options.get("normalize_images", True)), normalisation
    if not 0 <= (gamma := float(data["gamma"])) <= 1:
        raise ValueError("its gamma is not between 0 and 1")
    return Model(observations, actions, *layers, log_std, activation, *scaling, gamma)


def is_zip(path: Path) -> bool:
    """Go by its name too, so that a damaged one is reported as what it was meant to be."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" or path.suffix.lower() == ".zip"


def read_archive(path: Path) -> tuple[dict[str, Any], bytes]:
    """Return the model's attributes, and the file of its weights."""
    with path.open("rb") as file, _open_zip(file) as archive:
        if (folder := _folder_of(archive, "policy.pth")) is None:
            if _folder_of(archive, "parameter_list") is not None:
                raise InputError("it is from Stable Baselines 2, for TensorFlow")
            raise InputError("it has no policy.pth, and so is not from Stable-Baselines3")
        data = json.loads(_read_member(archive, folder + "data", LARGEST_DATA))
        return items_of(data), _read_member(archive, folder + "policy.pth", LARGEST_WEIGHTS)


def read_weights(content: bytes) -> dict[str, Floats]:
    """Return read-only arrays by name, from what `torch.save` made of a state dict."""
    if content.startswith(b"\x80"):
        raise InputError("its weights are in the format of PyTorch before 1.6. Save it again")
    with _open_zip(io.BytesIO(content)) as archive:
        if sum(each.file_size for each in archive.infolist()) > LARGEST_WEIGHTS:
            raise InputError(f"its weights unpack to over {LARGEST_WEIGHTS >> 20} MB")
        folder = _folder_of(archive, "data.pkl") or ""

        @cache
        def member(name: str) -> bytes:
            return _read_member(archive, folder + name, LARGEST_WEIGHTS)

        is_big_endian = folder + "byteorder" in archive.namelist() and member("byteorder") == b"big"
        weights, numbers = {}, 0
        for name, tensor in items_of(read_pickle(member("data.pkl"))).items():
            if getattr(tensor, "name", None) != "_rebuild_tensor_v2":
                raise ValueError(f"the weight '{name}' is not a tensor")
            (_, kind, key, *_), offset, shape, strides = tensor.arguments[:4]
            if not isinstance(kind, str) or not _are_counts(offset, *shape, *strides):
                raise ValueError(f"the weight '{name}' has no valid layout")
            if (numbers := numbers + math.prod(shape[:64])) > _SHARERS * LARGEST_WEIGHTS // 4:
                raise InputError(f"its weights unpack to over {LARGEST_WEIGHTS >> 20} MB")
            # Batch norm counts in integers, and only a custom network has it, which is named later.
            dtype = np.dtype("<>"[is_big_endian] + _STORAGES.get(kind, "i8"))
            steps = [stride * dtype.itemsize for stride in strides]
            stored = member("data/" + key)
            if math.prod(shape) * dtype.itemsize > len(stored):
                raise ValueError(f"the weight '{name}' is larger than its data")
            weights[str(name)] = np.ndarray(shape, dtype, stored, offset * dtype.itemsize, steps)
    return weights


def _are_counts(*values: Any) -> bool:
    return all(isinstance(value, int) and 0 <= value < 2**32 for value in values)


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """Python parses the whole listing first, which for millions of members takes minutes."""
    file.seek(max(file.seek(0, io.SEEK_END) - 2**16 - 22, 0))
    _, found, end_record = file.read().rpartition(b"PK\x05\x06")
    if not found:
        raise ValueError("it is cut short, or not a zip")
    if int.from_bytes(end_record[8:12], "little") > _LARGEST_LISTING:
        raise InputError("it has thousands of members, and a model has a few")
    return zipfile.ZipFile(file)


def _folder_of(archive: zipfile.ZipFile, member: str) -> str | None:
    """A model that was unpacked and zipped again lies in a folder."""
    names = [name for name in archive.namelist() if name.rpartition("/")[2] == member]
    if len(names) > 1:
        raise InputError(f"it holds {len(names)} models. Zip one at a time")
    return names[0].removesuffix(member) if names else None


def _read_member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    try:
        entry = archive.getinfo(name)
    except KeyError:
        raise ValueError(f"'{name}' is missing") from None
    if entry.file_size > limit:
        raise InputError(f"its '{name}' unpacks to over {limit >> 20} MB")
    if entry.flag_bits & 1:
        raise InputError("it is protected by a password")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # Python unpacks the other methods without a bound.
        raise InputError(f"its '{name}' is compressed by another method than deflate")
    with archive.open(entry) as file:
        return file.read(entry.file_size)
