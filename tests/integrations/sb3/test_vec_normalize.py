"""Models that were trained under VecNormalize, against the library that saved them."""

import copy
import pickle
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import hairpin
from hairpin import InputError, load_policy
from hairpin.cli import main
from hairpin.integrations.onnx.export import export

VECTOR = spaces.Box(np.float32([-1, 20, 0]), np.float32([1, 90, 0.01]))
IMAGE, GRID = spaces.Box(0, 255, (5, 6, 3), np.uint8), spaces.Box(0, 255, (2, 36, 40), np.uint8)
DICT = spaces.Dict(speed=VECTOR, gear=spaces.Discrete(3), goal=VECTOR)
TORQUE = spaces.Box(-2, 2, (1,))


@pytest.fixture(scope="module")
def train(models):
    def trained(observes, kind="MlpPolicy", stack=0, callback=None, policy=None, **options):
        wrapper = VecNormalize(DummyVecEnv([lambda: models.Noise(observes, TORQUE)]), **options)
        env = VecFrameStack(wrapper, stack) if stack else wrapper
        sizes = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
        policy = {"ortho_init": False, **(policy or {})}
        return PPO(kind, env, seed=0, policy_kwargs=policy, **sizes).learn(16, callback), wrapper

    return trained


@pytest.fixture(scope="module")
def usual(train):
    return train(VECTOR, clip_obs=1.2)


@pytest.fixture
def path(usual, tmp_path):
    return saved(*usual, tmp_path)


def saved(model, wrapper, folder, name="m.zip", statistics="vecnormalize.pkl"):
    (folder / statistics).parent.mkdir(exist_ok=True)
    model.save(folder / name)
    wrapper.save(folder / statistics)
    return folder / name


def samples(space):
    if isinstance(space, spaces.Dict):
        return {key: samples(part) for key, part in space.items()}
    space.seed(1)
    return np.array([space.sample() for _ in range(24)])


def assert_acts_as(act, model, wrapper):
    obs = samples(VECTOR)
    expected = model.predict(wrapper.normalize_obs(obs), deterministic=True)[0]
    assert np.abs(model.predict(obs, deterministic=True)[0] - expected).max() > 0.05
    np.testing.assert_allclose(act(obs), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("observes", "kind", "options"),
    [
        (VECTOR, "MlpPolicy", {"clip_obs": 0.7, "epsilon": 1e-4}),
        (VECTOR, "MlpPolicy", {"clip_obs": np.inf, "norm_reward": False}),
        (VECTOR, "MlpPolicy", {"norm_obs": False}),
        (DICT, "MultiInputPolicy", {"norm_obs_keys": ["speed"], "clip_obs": 1}),
        (IMAGE, "MlpPolicy", {}),
        (GRID, "CnnPolicy", {"policy": {"normalize_images": False}}),
    ],
)
def test_actions_and_values_are_the_librarys(observes, kind, options, train, tmp_path):
    model, wrapper = train(observes, kind, **options)
    obs, policy = samples(observes), load_policy(saved(model, wrapper, tmp_path))
    ours = obs | {"gear": np.eye(3)[obs["gear"]]} if isinstance(obs, dict) else {"obs": obs}
    decision = policy.forward(ours, np.zeros((24, 0), np.float32))
    seen = wrapper.normalize_obs(obs)
    np.testing.assert_allclose(decision.action, model.predict(seen, deterministic=True)[0], 0, 1e-5)
    with torch.no_grad():
        values = model.policy.predict_values(model.policy.obs_to_tensor(seen)[0]).ravel().numpy()
    np.testing.assert_allclose(decision.value, wrapper.unnormalize_reward(values), 0, 1e-4)


def test_frames_that_were_stacked_afterwards_are_each_normalised(train, tmp_path):
    model, wrapper = train(VECTOR, stack=2)
    frames = samples(VECTOR), samples(VECTOR)[::-1]
    seen = np.hstack([wrapper.normalize_obs(each) for each in frames])
    actions = load_policy(saved(model, wrapper, tmp_path)).act(np.hstack(frames))
    np.testing.assert_allclose(actions, model.predict(seen, deterministic=True)[0], 0, 1e-5)


@pytest.mark.parametrize(
    ("name", "statistics"),
    [
        ("Env-v1.zip", "Env-v1/vecnormalize.pkl"),
        ("best_model.zip", "Env-v1/vecnormalize.pkl"),
        ("rl_model_500_steps.zip", "Env-v1/vecnormalize.pkl"),
        ("ppo-Env-v1.zip", "vec_normalize.pkl"),
        ("m.zip", "m_vecnormalize.pkl"),
    ],
)
def test_the_file_is_found_in_its_usual_places(name, statistics, usual, tmp_path):
    assert_acts_as(load_policy(saved(*usual, tmp_path, name, statistics)).act, *usual)


def test_a_periodic_checkpoint_has_its_own_statistics_before_the_folders(train, tmp_path):
    callback = CheckpointCallback(5, str(tmp_path), save_vecnormalize=True)
    saved(*train(VECTOR, callback=callback), tmp_path)
    path = tmp_path / "rl_model_5_steps.zip"
    early = pickle.loads((tmp_path / "rl_model_vecnormalize_5_steps.pkl").read_bytes())
    assert_acts_as(load_policy(path).act, PPO.load(path), early)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_version_1_normalised_every_key_and_listed_them_in_a_set(protocol, train, tmp_path):
    observes = spaces.Dict(a=VECTOR, b=VECTOR)
    model, wrapper = train(observes, "MultiInputPolicy")
    path, old = saved(model, wrapper, tmp_path), copy.copy(wrapper)
    vars(old).update(vars(wrapper), obs_keys={"a", "b"})
    del old.norm_obs_keys
    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(old, protocol))
    obs = samples(observes)
    expected = model.predict(wrapper.normalize_obs(obs), deterministic=True)[0]
    np.testing.assert_allclose(load_policy(path).act(obs), expected, 0, 1e-5)


def test_a_model_that_learnt_without_it_ignores_its_neighbours_file(models, path):
    model, obs = models.trained(path, VECTOR, TORQUE), samples(VECTOR)
    expected = model.predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(load_policy(path).act(obs), expected, 0, 1e-5)


def test_frames_of_bytes_need_no_file(train, tmp_path):
    model, frames = train(GRID, "CnnPolicy", norm_obs=False)[0], samples(GRID)
    model.save(tmp_path / "m.zip")
    expected = model.predict(frames, deterministic=True)[0]
    np.testing.assert_allclose(load_policy(tmp_path / "m.zip").act(frames), expected, 0, 1e-5)


def test_every_command_refuses_a_model_without_its_statistics(usual, tmp_path, capsys):
    path, out = str(saved(*usual, tmp_path, "m.zip", "other/vecnormalize.pkl")), tmp_path / "out"
    for command in (
        ["eval", path, "--env", "Pendulum-v1"],
        ["train", "gym", "--env", "Pendulum-v1", "--from", path, "--out", str(out)],
        ["export", path, "--onnx", str(out)],
    ):
        assert main(command) == 2
        assert "trained under VecNormalize" in " ".join(capsys.readouterr().err.split())
        assert not out.exists()


def test_a_file_that_cannot_be_right_is_refused_and_never_run(usual, train, path):
    class Trap:
        def __reduce__(self):
            return open, (str(path.with_name("sprung")), "w")

    file = path.with_name("vecnormalize.pkl")
    whole, mean = file.read_bytes(), usual[1].obs_rms.mean
    for content, message in [
        (pickle.dumps(Trap()), "holds a open, not SB3's own VecNormalize"),
        (whole[:500], "vecnormalize.pkl is damaged"),
        (whole.replace(mean.tobytes(), (mean * np.nan).tobytes()), "NaN or infinite"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (pickle.dumps(train(TORQUE)[1]), r"another model: .* of \(1,\), not \(3,\)"),
    ]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            load_policy(path)
    assert not path.with_name("sprung").exists()
    shutil.copy(file, path.with_name("vec_normalize.pkl"))
    with pytest.raises(InputError, match="statistics could be"):
        load_policy(path)


def test_fine_tuning_keeps_the_statistics_in_its_checkpoints(usual, path):
    still = {"ppo.worlds": 2, "ppo.rollout_steps": 4, "ppo.learning_rate": 1e-12, "threads": 1}
    still |= {"checkpoint.count": 1, "validation.screen": 1, "validation.episodes": 1}
    still |= {"background.mode": "off", "evaluation.episodes": 1}
    run = path.with_name("run")
    hairpin.train(env="Pendulum-v1", warm_start=path, steps=16, out=run, overrides=still)
    path.with_name("vecnormalize.pkl").unlink()
    assert_acts_as(load_policy(run).act, *usual)


def test_an_export_has_them_inside(usual, path):
    session = onnxruntime.InferenceSession(
        export(hairpin.load_policy(path), path.with_name("m.onnx")).onnx
    )
    assert_acts_as(lambda obs: session.run(None, {"obs": obs})[0], *usual)


def test_rl_zoos_mountain_car_reaches_the_flag(data):
    policy = load_policy(data / "sb3/ppo/MountainCar-v0.zip")
    result = hairpin.evaluate(policy, env="MountainCar-v0", episodes=10)
    assert -125 < result.metrics["return"].mean < -95
