"""Imports against the library that saved them."""

import base64
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from hairpin import InputError, load_policy
from hairpin.policy.checkpoint import load_checkpoint, save_checkpoint

VECTOR, IMAGE = spaces.Box(-3, 3, (5,)), spaces.Box(0, 255, (44, 52, 3), np.uint8)
SKEWED = spaces.Box(np.float32([-0.2, 0.1]), np.float32([0.5, 0.6]))
SMALL = {"features_extractor_kwargs": {"features_dim": 16}}
UNSORTED = spaces.Dict([("speed", VECTOR), ("front", IMAGE), ("gear", spaces.Discrete(3))])
CASES = {
    "mlp": (VECTOR, SKEWED, "MlpPolicy", {}),
    "discrete": (VECTOR, spaces.Discrete(4), "MlpPolicy", {"activation_fn": nn.ReLU}),
    "multi-discrete": (
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiDiscrete([3, 2]),
        "MlpPolicy",
        {"net_arch": {"pi": [7], "vf": [9, 5]}, "activation_fn": nn.LeakyReLU},
    ),
    "doubles": (
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Box(-0.5, 2, (2, 2), np.float64),
        "MlpPolicy",
        {"activation_fn": nn.ELU, "share_features_extractor": False},
    ),
    "flattened image": (spaces.Box(0, 255, (5, 6, 3), np.uint8), SKEWED, "MlpPolicy", {}),
    "flattened grid": (spaces.Box(0, 1, (2, 4, 5)), SKEWED, "MlpPolicy", {}),
    "bytes": (spaces.Box(0, 9, (4, 5, 2), np.uint8), SKEWED, "MlpPolicy", {}),
    "cnn": (IMAGE, SKEWED, "CnnPolicy", SMALL),
    "channels first": (spaces.Box(0, 255, (4, 44, 52), np.uint8), SKEWED, "CnnPolicy", SMALL),
    "floats": (
        spaces.Box(0, 1, (1, 44, 52)),
        SKEWED,
        "CnnPolicy",
        {**SMALL, "normalize_images": False},
    ),
    "separate": (
        IMAGE,
        SKEWED,
        "CnnPolicy",
        {**SMALL, "share_features_extractor": False, "net_arch": [8], "activation_fn": nn.GELU},
    ),
    "dict": (UNSORTED, SKEWED, "MultiInputPolicy", {"activation_fn": nn.SiLU}),
    "separate dict": (UNSORTED, SKEWED, "MultiInputPolicy", {"share_features_extractor": False}),
}


def batches(space, count=24):
    """The same observations for SB3 and for Hairpin, which takes choices one-hot."""
    if isinstance(space, spaces.Dict):
        pairs = {key: batches(part, count) for key, part in space.items()}
        return tuple({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
    space.seed(1)
    rows = np.array([space.sample() for _ in range(count)])
    if isinstance(space, spaces.Box):
        return rows, rows
    return rows, np.array([spaces.flatten(space, row) for row in rows])


def place(action_space, **observes):
    return SimpleNamespace(observation_space=spaces.Dict(observes), action_space=action_space)


@pytest.mark.parametrize("case", CASES)
def test_actions_values_and_spread_are_the_librarys(case, models, tmp_path):
    observes, acts, kind, options = CASES[case]
    model = models.trained(tmp_path / "m.zip", observes, acts, kind, **options)
    theirs, ours = batches(observes)
    policy = load_policy(tmp_path / "m.zip")
    named = ours if isinstance(ours, dict) else {"anything": ours}
    decision = policy.forward(named, np.zeros((24, 0), np.float32))
    expected = model.predict(theirs, deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(decision.action, expected, rtol=0, atol=1e-5)
    values = model.policy.predict_values(model.policy.obs_to_tensor(theirs)[0]).detach().ravel()
    np.testing.assert_allclose(decision.value, values, rtol=0, atol=1e-5)
    if isinstance(acts, spaces.Box):
        spread = decision.distribution["std"][0] * (acts.high - acts.low).ravel() / 2
        np.testing.assert_allclose(spread, model.policy.log_std.detach().exp(), rtol=1e-5)

    save_checkpoint(tmp_path / "saved", policy, 0)
    if not isinstance(ours, dict):
        (key, box), *_ = policy.observation_space.items()
        named = {key: ours if ours.shape[1:] == box.shape else ours.transpose(0, 2, 3, 1)}
    np.testing.assert_array_equal(load_checkpoint(tmp_path / "saved").act(named), decision.action)


@pytest.mark.parametrize("case", ["cnn", "flattened image"])
def test_an_image_is_found_under_any_key_and_in_either_layout(case, models, tmp_path):
    observes, acts, kind, options = CASES[case]
    model = models.trained(tmp_path / "m.zip", observes, acts, kind, **options)
    frames, policy = batches(observes)[0], load_policy(tmp_path / "m.zip")
    expected, first = model.predict(frames, deterministic=True)[0], frames.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(policy.act(first), expected, atol=1e-5)
    policy.bind(place(acts, top=spaces.Box(0, 255, first.shape[1:], np.uint8), state=VECTOR))
    assert list(policy.observation_space) == ["top"]
    for given in (frames, first):
        np.testing.assert_allclose(policy.act({"top": given}), expected, atol=1e-5)


def test_a_dicts_image_may_be_renamed_but_not_its_vectors(models, tmp_path):
    observes = spaces.Dict(image=IMAGE, history=spaces.Box(-1, 1, (5,)))
    model = models.trained(tmp_path / "m.zip", observes, SKEWED, "MultiInputPolicy")
    obs, policy = batches(observes)[0], load_policy(tmp_path / "m.zip")
    policy.bind(place(SKEWED, camera=IMAGE, history=VECTOR))  # which changes their order
    actions = policy.act({"camera": obs["image"], "history": obs["history"]})
    np.testing.assert_allclose(actions, model.predict(obs, deterministic=True)[0], atol=1e-5)
    with pytest.raises(InputError, match=r"observes 'history' \(5,\), but the environment has"):
        policy.bind(place(SKEWED, camera=IMAGE, state=VECTOR))


@pytest.mark.parametrize("convention", ["hairpin", "donkey"])
def test_actions_keep_to_both_the_models_bounds_and_the_environments(convention, models, tmp_path):
    model = models.trained(tmp_path / "m.zip", VECTOR, SKEWED)
    obs, policy = batches(VECTOR, 200)[0], load_policy(tmp_path / "m.zip", convention=convention)
    own = model.predict(obs, deterministic=True)[0] * (-1 if convention == "donkey" else 1, 1)
    np.testing.assert_allclose(policy.act(obs), own, atol=1e-5)
    for low, high in [((-1, -1), (1, 1)), ((-0.3, 0.2), (0.3, 1)), ((-1, 0.6), (1, 1))]:
        policy.bind(place(spaces.Box(np.float32(low), np.float32(high)), vector=VECTOR))
        np.testing.assert_allclose(policy.act(obs), own.clip(low, high), atol=1e-5)
    for other in (spaces.Box(0.7, 1, (2,)), spaces.Box(-1, 1, (3,)), spaces.Discrete(2)):
        with pytest.raises(InputError, match=r"m\.zip acts in Box"):
            policy.bind(place(other, vector=VECTOR))


def test_discrete_actions_cannot_be_mirrored(models, tmp_path):
    models.trained(tmp_path / "m.zip", VECTOR, spaces.Discrete(3))
    with pytest.raises(InputError, match="actions are discrete"):
        load_policy(tmp_path / "m.zip", convention="donkey")
    with pytest.raises(InputError, match="not 'left'"):
        load_policy(tmp_path / "m.zip", convention="left")


def test_the_layout_of_version_1_with_its_shared_layers(models, tmp_path):
    """There a list of widths was shared, the extractor listed once, and the spaces were Gym's."""
    model = models.trained(tmp_path / "m.zip", IMAGE, SKEWED, "CnnPolicy", net_arch=[8, 6], **SMALL)

    def as_version_1(weights):
        for name in list(weights):
            if name.startswith(("pi_", "vf_", "mlp_extractor.value_net.0")):
                del weights[name]
        for part in ("weight", "bias"):
            for old, new in ("policy_net.0", "shared_net.0"), *[(f"{x}.2", f"{x}.0") for x in nets]:
                weights[f"mlp_extractor.{new}.{part}"] = weights.pop(f"mlp_extractor.{old}.{part}")

    def with_gym_spaces(data):
        for name in ("observation_space", "action_space"):
            old = pickle.dumps(getattr(model, name), protocol=3).replace(b"cgymnasium.", b"cgym.")
            data[name] = {":serialized:": base64.b64encode(old).decode()}

    nets = "policy_net", "value_net"
    models.rewritten(tmp_path / "m.zip", with_gym_spaces, as_version_1)
    model.policy.mlp_extractor.value_net[0] = model.policy.mlp_extractor.policy_net[0]
    frames, policy = batches(IMAGE)[0], load_policy(tmp_path / "m.zip")
    assert (policy.network.settings.trunk, policy.network.settings.heads) == ((8,), (6,))
    decision = policy.forward({"camera": frames}, np.zeros((24, 0), np.float32))
    with torch.no_grad():
        values = model.policy.predict_values(model.policy.obs_to_tensor(frames)[0]).ravel()
    actions = model.predict(frames, deterministic=True)[0]
    np.testing.assert_allclose(decision.action, actions, atol=1e-5)
    np.testing.assert_allclose(decision.value, values, atol=1e-5)
