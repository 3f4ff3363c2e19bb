import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces

from hairpin.config.network import NetworkSettings
from hairpin.errors import InputError
from hairpin.policy.checkpoint import load_checkpoint, save_checkpoint
from hairpin.policy.network import ActorCritic, as_tensors, weights_sha256
from hairpin.policy.neural import NetworkPolicy
from hairpin.runs.tensor_file import read_tensors, write_tensors

OBSERVES = spaces.Dict(image=spaces.Box(0, 255, (8, 8, 3), np.uint8), state=spaces.Box(-5, 5, (3,)))
STEERS = spaces.Box(-1, 1, (2,))
OWN_ENCODER = """
from pathlib import Path
import torch

Path(__file__).with_name("imported").touch()

class Own(torch.nn.Linear):
    def __init__(self, space, width):
        super().__init__(space["state"].shape[0], width)

    def forward(self, obs):
        return super().forward(obs["state"])
"""


def make_policy(observes=OBSERVES, acts=STEERS, view=None, **settings):
    torch.manual_seed(0)
    return NetworkPolicy(ActorCritic(observes, acts, NetworkSettings(**settings)), view)


def batch(agents=5):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(agents, 8, 8, 3), dtype=np.uint8)
    return {"image": image, "state": rng.normal(2, 3, (agents, 3)).astype(np.float32)}


@pytest.fixture
def path(tmp_path):
    save_checkpoint(tmp_path / "policy.safetensors", make_policy(), steps=1)
    return tmp_path / "policy.safetensors"


@pytest.mark.parametrize(
    ("acts", "settings"),
    [
        (spaces.Box(np.float32([-np.inf, 0.1]), np.float32([np.inf, 0.7])), {"lstm": 8}),
        (spaces.Box(0, 3, (2, 2), np.float64), {"distribution": "beta", "trunk": (8,)}),
        (spaces.Discrete(4, start=-2), {"heads": ()}),
        (spaces.MultiDiscrete([2, 5]), {}),
    ],
)
def test_a_loaded_policy_decides_exactly_as_the_saved_one(path, acts, settings):
    saved = make_policy(acts=acts, **settings)
    saved.network.encoder.update_statistics(as_tensors(batch(50)))
    saved.network.rescale_value(torch.tensor(40.0), torch.tensor(9.0))
    saved.setup, saved.trained_on = {"seed": 3}, frozenset({"a", "b"})
    save_checkpoint(path, saved, steps=7)
    loaded = load_checkpoint(path)

    state = np.ones((5, saved.state_size), np.float32)
    np.testing.assert_equal(
        vars(loaded.forward(batch(), state)), vars(saved.forward(batch(), state))
    )
    assert all(acts.contains(action) for action in loaded.act(batch()))
    assert (loaded.action_space, loaded.setup) == (acts, {"seed": 3})
    assert loaded.trained_on == {"a", "b"}
    assert weights_sha256(loaded.network) == weights_sha256(saved.network)


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"policy\.safetensors is truncated"):
        load_checkpoint(path)


def test_missing_and_foreign_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        load_checkpoint(tmp_path / "other")
    safetensors.torch.save_file({"weight": torch.ones(2)}, tmp_path / "other")
    with pytest.raises(InputError, match="not a Hairpin checkpoint"):
        load_checkpoint(tmp_path / "other")


@pytest.mark.parametrize(
    ("header_changes", "weight_changes", "message"),
    [
        ({"format": 99}, {}, "format 99"),
        ({"network": {"heads": [3]}}, {}, "does not hold the network it describes"),
        ({"network": {"trunk": [65536] * 64}}, {}, "does not hold the network it describes"),
        ({"observes": {"a": {"shape": [10**5] * 2, "dtype": "uint8"}}}, {}, "67,108,864 values"),
        ({"observes": None}, {}, "does not hold the network it describes"),
        ({}, {"value_mean": torch.tensor(np.nan)}, "NaN"),
    ],
)
def test_an_inconsistent_file_is_refused(path, header_changes, weight_changes, message):
    header, weights = read_tensors(path, "checkpoint")
    write_tensors(path, "checkpoint", header | header_changes, weights | weight_changes)
    with pytest.raises(InputError, match=message):
        load_checkpoint(path)


def test_an_environment_that_does_not_fit_is_refused_by_name(rig, tracks, toy):
    lidar = rig.sim(tracks[0], sensor="lidar", lidar={"rays": 8})
    policy = make_policy(lidar.observation_space)
    policy.bind(lidar)
    with pytest.raises(InputError, match=r"observes 'lidar', but .* only \['vector'\]"):
        policy.bind(rig.sim(tracks[0]))
    with pytest.raises(InputError, match=r"observes 'lidar' as \(8,\), but .* has \(9,\)"):
        policy.bind(rig.sim(tracks[0], sensor="lidar", lidar={"rays": 9}))
    with pytest.raises(InputError, match=r"acts in Box.* takes Discrete\(2\)"):
        make_policy(toy("Counter").observation_space).bind(toy("Counter"))


def test_a_camera_policy_takes_whole_frames_as_it_takes_its_own(rig, tracks, path):
    whole, small = (rig.sim(tracks, 3, sensor="camera", policy_frames=x) for x in (False, True))
    policy = make_policy(small.observation_space, view=small.settings.camera.view)
    save_checkpoint(path, policy, steps=0)
    loaded, frames = load_checkpoint(path), rig.look(whole).obs
    loaded.bind(whole)
    np.testing.assert_array_equal(loaded.act(frames), policy.act(rig.look(small).obs))
    with pytest.raises(InputError, match="uint8"):
        loaded.act(frames | {"camera": frames["camera"] / 255})


def test_own_code_is_imported_only_with_trust(tmp_path, path):
    (tmp_path / "trained").mkdir()
    for folder in (tmp_path, tmp_path / "trained"):
        (folder / "own.py").write_text(OWN_ENCODER)
    policy = make_policy(encoder=f"{tmp_path}/trained/own.py:Own", encoder_kwargs={"width": 4})
    save_checkpoint(path, policy, steps=0)
    # A file that this process has not imported yet shows whether loading imports it.
    header, weights = read_tensors(path, "checkpoint")
    header["network"]["encoder"] = f"{tmp_path}/own.py:Own"
    write_tensors(path, "checkpoint", header, weights)

    with pytest.raises(InputError, match=r"own\.py:Own.*--trust-code"):
        load_checkpoint(path)
    assert not (tmp_path / "imported").exists()
    loaded = load_checkpoint(path, trust_code=True)
    assert (tmp_path / "imported").exists()
    np.testing.assert_array_equal(loaded.act(batch()), policy.act(batch()))


def test_an_action_does_not_depend_on_the_rest_of_the_batch():
    policy, obs = make_policy(), batch(150)
    together = policy.act(obs)
    alone = policy.act({key: rows[140:141] for key, rows in obs.items()})
    np.testing.assert_array_equal(alone[0], together[140])


def test_act_forgets_only_the_agents_that_start_again():
    policy = make_policy(lstm=8)
    at_first = policy.act(batch(2))
    later = policy.act(batch(2), first=np.array([True, False]))
    assert (later == at_first).all(axis=1).tolist() == [True, False]
