"""What a zip holds, checked, and the same whichever algorithm and version of SB3 saved it."""

import base64
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Floats, Ints
from hairpin.config.network import Activation
from hairpin.errors import InputError
from hairpin.integrations.sb3.archive import read_archive, read_weights
from hairpin.integrations.sb3.pickles import (
    MALFORMED,
    cause_of,
    read_actions,
    read_choices,
    read_observations,
    texts_in,
)
from hairpin.integrations.sb3.vec_normalize import Normalisation, read_normalisation
from hairpin.integrations.sb3.zoo import Wrappers, read_wrappers

NATURE_CNN = (32, 8, 4), (64, 4, 2), (64, 3, 1)  # channels, kernel size and stride
_EXTRACTORS = "FlattenExtractor", "NatureCNN", "CombinedExtractor"
# Both go by the package of the policy's class. PPO, A2C and TRPO share theirs.
_PACKAGES = "common", "sac", "tqc", "td3", "dqn", "qrdqn"
_UNSUPPORTED = {
    "crossq": "CrossQ",
    "ars": "ARS",
    "recurrent": "RecurrentPPO",
    "maskable": "MaskablePPO",
}
# Only learning uses these: the critics of actions, target networks, and the noise of gSDE.
_OF_LEARNING = re.compile(
    r"(critic|\w+_target|(actor\.)?sde_features_extractor|actor\.log_std)(\.|$)"
)


class Layer(NamedTuple):
    weight: Floats
    bias: Floats


Extractor = dict[str | None, list[Layer]]
"""Each observation has three convolutions and a dense layer, or none if it is only flattened."""


_Boxes = Mapping[str | None, spaces.Box]


class Network(NamedTuple):
    extractors: list[Extractor]
    """There is one that is shared, or the actor's and then the critic's."""
    trunk: list[Layer]
    actor: list[Layer]
    critic: list[Layer]
    """It gives the value of a state. Off-policy algorithms have none."""
    log_std: Floats | None = None
    has_distribution: bool = False
    """It draws its actions as one of Hairpin's networks does."""
    squash: float | None = None
    """The actor's outputs are clipped to this size, and pressed into the bounds by tanh."""


@dataclass(frozen=True)
class Model:
    observations: dict[str | None, spaces.Box]
    """These are as `read_observations` gives them. Images have their channels first."""
    choices: dict[str | None, Ints]
    """Each discrete observation has its numbers of choices here."""
    actions: spaces.Space[Any]
    network: Network
    activation: Activation
    divides_images: bool
    normalisation: Normalisation
    wrappers: Wrappers
    gamma: float


def read_model(path: Path) -> Model:
    try:
        data, packed_weights = read_archive(path)
        return _model(path, data, _find_package(data), _Weights(read_weights(packed_weights)))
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


def _find_package(data: Mapping[str, Any]) -> str:
    """Tell the algorithm by the readable copies that SB3 stores beside its pickles."""
    policy, options = data["policy_class"], data.get("policy_kwargs") or {}
    module = str(policy["__module__"])
    if not module.startswith(("stable_baselines3.", "sb3_contrib.")):
        raise InputError(f"its policy is the custom class {module[:100]}.{_own_name(policy)}")
    package = module.split(".")[-2]
    if package not in _PACKAGES:
        name = _UNSUPPORTED.get(package, module[:100])
        raise InputError(f"it was trained by {name}, which is not supported")
    extractor = _class_name(options.get("features_extractor_class"), "stable_baselines3.")
    if extractor not in (None, *_EXTRACTORS):
        raise InputError(f"it has the custom features extractor {extractor}")
    return package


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


def _activation(described: Any, default: str) -> Activation:
    name = _class_name(described, "torch.nn.") or default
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

    def extractor(self, name: str, observations: _Boxes) -> Extractor:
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


def _read_actor_critic(
    weights: _Weights, data: Mapping[str, Any], observations: _Boxes, actions: spaces.Space[Any]
) -> Network:
    """Read the network of PPO, A2C or TRPO."""
    options = data.get("policy_kwargs") or {}
    extractors = [weights.extractor("features_extractor", observations)]
    # From version 1.7 the actor's is listed twice, and so is the critic's if it is the same one.
    weights.extractor("pi_features_extractor", observations)
    critics = weights.extractor("vf_features_extractor", observations)
    if not options.get("share_features_extractor", True) and any(critics.values()):
        extractors.append(critics)
    width = _count_features(extractors[0], observations)
    trunk, width = weights.mlp("mlp_extractor.shared_net", width)  # before version 1.8
    actor, actor_width = weights.mlp("mlp_extractor.policy_net", width)
    critic, critic_width = weights.mlp("mlp_extractor.value_net", width)
    outputs = spaces.flatdim(actions)
    actor.append(weights.layer("action_net", outputs, actor_width))
    critic.append(weights.layer("value_net", 1, critic_width))
    if data.get("use_sde"):
        weights.take("log_std", None, None)
        squash = math.inf if options.get("squash_output") else None
        return Network(extractors, trunk, actor, critic, squash=squash)
    log_std = weights.take("log_std", outputs) if isinstance(actions, spaces.Box) else None
    return Network(extractors, trunk, actor, critic, log_std, has_distribution=True)


def _read_actor(
    weights: _Weights, data: Mapping[str, Any], observations: _Boxes, actions: spaces.Space[Any]
) -> Network:
    """Read the actor of SAC, TQC, TD3 or DDPG."""
    extractor, outputs = weights.extractor("actor.features_extractor", observations), actions.shape
    layers, width = weights.mlp("actor.latent_pi", _count_features(extractor, observations))
    last, limit = weights.mlp("actor.mu", width)[0], math.inf
    if last and data.get("use_sde"):  # the numbered layer is followed by a Hardtanh
        limit = float((data.get("policy_kwargs") or {}).get("clip_mean", 2.0))
    layers += last or [weights.layer("actor.mu", None, width)]
    if not (isinstance(actions, spaces.Box) and layers[-1].bias.shape == outputs and limit > 0):
        raise ValueError("its actor does not fit its actions")
    return Network([extractor], [], layers, [], squash=limit)


def _read_q_network(
    weights: _Weights, name: str, observations: _Boxes, actions: spaces.Space[Any]
) -> Network:
    """Read the network of DQN or QR-DQN. An action's value is the mean of its quantiles."""
    extractor = weights.extractor(f"{name}.features_extractor", observations)
    *layers, (weight, bias) = weights.mlp(
        f"{name}.{name}", _count_features(extractor, observations)
    )[0]
    if not isinstance(actions, spaces.Discrete):
        raise ValueError("its actions are not discrete")
    count = int(actions.n)
    weight, bias = weight.reshape(-1, count, weight.shape[1]), bias.reshape(-1, count)
    return Network([extractor], [], [*layers, Layer(weight.mean(0), bias.mean(0))], [])


def _count_features(extractor: Extractor, observations: _Boxes) -> int:
    return sum(
        len(layers[-1].bias) if layers else math.prod(observations[key].shape)
        for key, layers in extractor.items()
    )


def _model(path: Path, data: Mapping[str, Any], package: str, weights: _Weights) -> Model:
    options = data.get("policy_kwargs") or {}
    activation = _activation(
        options.get("activation_fn"), "Tanh" if package == "common" else "ReLU"
    )
    observations = read_observations(data["observation_space"])
    actions = read_actions(data["action_space"])
    if package == "common":
        network = _read_actor_critic(weights, data, observations, actions)
    elif package in ("dqn", "qrdqn"):
        name = "q_net" if package == "dqn" else "quantile_net"
        network = _read_q_network(weights, name, observations, actions)
    else:
        network = _read_actor(weights, data, observations, actions)
    if left := [name for name in weights.left if not _OF_LEARNING.match(name)]:
        raise InputError(f"it has a custom network, with the weight '{min(left)[:100]}'")
    if not 0 <= (gamma := float(data["gamma"])) <= 1:
        raise ValueError("its gamma is not between 0 and 1")
    wrappers = read_wrappers(path)
    return Model(
        observations=observations,
        choices=read_choices(data["observation_space"]),
        actions=actions,
        network=network,
        activation=activation,
        divides_images=bool(options.get("normalize_images", True)),
        normalisation=read_normalisation(path, data, observations, wrappers.normalises),
        wrappers=wrappers,
        gamma=gamma,
    )
