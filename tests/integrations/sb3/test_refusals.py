"""Zips that are unsupported, damaged, oversized or hostile."""

import base64
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import CrossQ, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from hairpin import InputError, load_policy
from hairpin.integrations.sb3.pickles import read_pickle

VECTOR, OBS = spaces.Box(-1, 1, (3,)), np.float32([[0.1, -0.5, 0.9]])


class Autoencoder(FlattenExtractor):
    pass


class OwnPolicy(ActorCriticPolicy):
    pass


@pytest.fixture(scope="module")
def _saved(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("sb3") / "m.zip"
    models.trained(path, VECTOR, models.DONKEY, net_arch=[4])
    return path


@pytest.fixture
def path(_saved, tmp_path):
    return shutil.copy(_saved, tmp_path / "m.zip")


def member(path, name):
    with zipfile.ZipFile(path) as zipped:
        return zipped.read(name)


def with_weights_member(models, path, ending, change):
    weights = path.with_name("policy.pth")
    weights.write_bytes(member(path, "policy.pth"))
    with zipfile.ZipFile(weights) as zipped:
        (name,) = (each for each in zipped.namelist() if each.endswith(ending))
    models.rewritten(weights, **{name: change(member(weights, name))})
    models.rewritten(path, **{"policy.pth": weights.read_bytes()})


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (CrossQ, {"buffer_size": 1, "policy_kwargs": {"net_arch": [4]}}, "trained by CrossQ"),
        (RecurrentPPO, {"policy": "MlpLstmPolicy", "n_steps": 128}, "trained by RecurrentPPO"),
        (PPO, {"policy": OwnPolicy}, "custom class .*OwnPolicy"),
        (PPO, {"policy_kwargs": {"features_extractor_class": Autoencoder}}, "extractor .*Autoenc"),
        (PPO, {"policy_kwargs": {"activation_fn": torch.nn.Mish}}, "activation is Mish"),
        (PPO, {"acts": spaces.MultiBinary(2)}, "actions are MultiBinary"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(algorithm, options, message, models, tmp_path):
    options = {"policy": "MlpPolicy", **options}
    env = models.Noise(VECTOR, options.pop("acts", models.DONKEY))
    algorithm(env=env, **options).save(tmp_path / "m.zip")
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / "m.zip")


@pytest.mark.parametrize("where", ["observation_space", "clip_range", "weights"])
def test_code_in_a_pickle_is_never_run(where, models, path):
    class Trap:
        def __reduce__(self):
            return open, (str(path.with_name("sprung")), "w")

    trap = {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}
    if where == "weights":
        models.rewritten(path, weights=lambda weights: weights.update(log_std=Trap()))
    else:
        models.rewritten(path, data=lambda data: data.update({where: trap}))
    if where == "clip_range":
        assert load_policy(path).act(OBS).shape == (1, 2)
    else:
        with pytest.raises(InputError, match="damaged"):
            load_policy(path)
    assert not path.with_name("sprung").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy.pth": None}, "not from Stable-Baselines3"),
        ({"policy.pth": None, "parameter_list": "[]"}, "Stable Baselines 2"),
        ({"policy.pth": b"\x80\x02}."}, "not from PyTorch"),
        ({"policy.pth": b"weights"}, "not a zip"),
        ({"other/policy.pth": b""}, "holds 2 models"),
        ({"data": lambda data: data.pop("action_space")}, "'action_space' is missing"),
        ({"weights": lambda w: w.pop("action_net.bias")}, "'action_net.bias' is missing"),
        ({"weights": lambda w: w.update(extra=torch.ones(1))}, "custom network, with .*'extra'"),
        ({"weights": lambda w: w.update(log_std=torch.ones(3))}, "'log_std' does not fit"),
        ({"weights": lambda w: w["log_std"].fill_(np.nan)}, "'log_std' is NaN"),
        ({"weights": lambda w: w.update(x=torch.ones(1).expand(10**4))}, "larger than its data"),
        ({"weights": lambda w: w.update(x=torch.ones(1).expand(10**6, 10**6))}, "over 256 MB"),
    ],
)
def test_a_flaw_is_named(changes, message, models, path):
    models.rewritten(path, **changes)
    with pytest.raises(InputError, match=message):
        load_policy(path)


def test_sizes_are_refused_before_anything_is_unpacked(models, path, monkeypatch):
    with_weights_member(models, path, "data/0", lambda _: bytes(2**21))
    monkeypatch.setattr("hairpin.integrations.sb3.archive.LARGEST_WEIGHTS", 2**20)
    with pytest.raises(InputError, match="weights unpack to over 1 MB"):
        load_policy(path)
    models.rewritten(path, **{"policy.pth": bytes(2**21)})
    with pytest.raises(InputError, match=r"'policy\.pth' unpacks to over 1 MB"):
        load_policy(path)
    models.rewritten(path, **{f"{index:01000}": b"" for index in range(1100)})
    with pytest.raises(InputError, match="thousands of members"):
        load_policy(path)


@pytest.mark.parametrize(
    "content",
    [
        b"N" * 300_000 + b".",
        b"}N" + b"\x85" * 1000 + b"Ns.",  # a nested key, which hashing would recurse into
        b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"),
        b"(ios\nsystem\n.",
        b"h\x07.",
    ],
    ids=["endless", "deep", "vast", "instance", "dangling"],
)
def test_hostile_pickles_are_refused(content):
    with pytest.raises(ValueError, match="a pickle"):
        read_pickle(content)


def test_a_zip_that_was_unpacked_and_zipped_again_or_renamed_is_the_same(path):
    expected = load_policy(path).act(OBS)
    shutil.unpack_archive(path, path.with_name("my model"))
    again = shutil.make_archive(path.with_name("again"), "zip", path.parent, "my model")
    renamed = shutil.copy(again, path.with_name("best_model"))
    np.testing.assert_array_equal(load_policy(renamed).act(OBS), expected)


def test_any_mutation_gives_a_policy_or_an_input_error(models, path, mutator):
    whole, refused = path.read_bytes(), 0

    def mutate_space(data):
        entry = data[mutator.pick(["observation_space", "action_space"])]
        content = mutator.bytes(base64.b64decode(entry[":serialized:"]))
        entry[":serialized:"] = base64.b64encode(content).decode()

    def mutate_attribute(data):
        key = mutator.pick(["policy_class", "policy_kwargs", "action_space", "gamma", "use_sde"])
        data[key] = mutator.json(data[key])

    changes = (
        lambda: path.write_bytes(mutator.bytes(whole)),
        lambda: models.rewritten(path, data=mutate_space),
        lambda: models.rewritten(path, data=mutate_attribute),
        lambda: with_weights_member(models, path, "data.pkl", mutator.bytes),
        lambda: with_weights_member(models, path, "data/1", mutator.bytes),
        lambda: models.rewritten(path, **{"policy.pth": mutator.bytes(member(path, "policy.pth"))}),
    )
    for change in 30 * changes:
        path.write_bytes(whole)
        change()
        try:
            assert np.isfinite(load_policy(path).act(OBS)).all()
        except InputError:
            refused += 1
    assert 30 < refused < 30 * len(changes)
