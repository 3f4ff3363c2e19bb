"""Every algorithm and wrapper, against the libraries that saved them."""

import contextlib
import io
import shutil
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import hairpin
from hairpin import InputError, load_policy
from hairpin.integrations.onnx.export import export

VECTOR, IMAGE = spaces.Box(-3, 3, (5,)), spaces.Box(0, 255, (36, 40, 3), np.uint8)
OFFSET = spaces.Box(np.float32([20, -1, 0]), np.float32([90, 1, 0.01]))
SKEWED, CHOICE = spaces.Box(np.float32([-0.2, 0.1]), np.float32([0.5, 0.6])), spaces.Discrete(4)
MIXED = spaces.Dict(speed=VECTOR, front=IMAGE, gear=spaces.Discrete(3))
SDE = {"use_sde": True}
CASES = {
    "a2c": (A2C, spaces.Discrete(16), CHOICE, {}, {}),
    "a2c sde": (A2C, VECTOR, SKEWED, SDE, {"full_std": False}),
    "ppo sde squashed": (PPO, VECTOR, SKEWED, SDE, {"squash_output": True}),
    "trpo": (TRPO, spaces.MultiDiscrete([3, 4]), SKEWED, {}, {}),
    "sac": (SAC, MIXED, SKEWED, {}, {}),
    "sac sde": (SAC, VECTOR, SKEWED, SDE, {}),
    "sac sde unclipped": (SAC, VECTOR, SKEWED, SDE, {"clip_mean": 0}),
    "tqc sde": (TQC, VECTOR, SKEWED, SDE, {"clip_mean": 0.5, "activation_fn": torch.nn.GELU}),
    "tqc": (TQC, IMAGE, SKEWED, {}, {"share_features_extractor": True}),
    "td3": (TD3, VECTOR, SKEWED, {}, {}),
    "ddpg": (DDPG, VECTOR, SKEWED, {}, {"net_arch": []}),
    "dqn": (DQN, spaces.Discrete(16), CHOICE, {}, {}),
    "qrdqn": (QRDQN, VECTOR, CHOICE, {}, {"n_quantiles": 5}),
}


def make(algorithm, env, options=None, policy=None, steps=0):
    """Its weights are large enough for actions to vary, and to reach their limits."""
    kind = {IMAGE.dtype: "CnnPolicy", None: "MultiInputPolicy"}.get(env.observation_space.dtype)
    size = {"n_steps": 128} if algorithm in (A2C, PPO, TRPO) else {"buffer_size": 20}
    policy = {"net_arch": [8, 6], **(policy or {})}
    model = algorithm(
        kind or "MlpPolicy", env, seed=0, policy_kwargs=policy, **size, **options or {}
    )
    if steps:
        model.learn(steps)
    for weight in model.policy.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=2 / weight[0].numel() ** 0.5)
    return model


def samples(space, count=24):
    if isinstance(space, spaces.Dict):
        return {key: samples(part, count) for key, part in space.items()}
    space.seed(1)
    return np.array([space.sample() for _ in range(count)])


@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_predict_does(case, models, tmp_path):
    algorithm, observes, acts, options, policy = CASES[case]
    model = make(algorithm, models.Noise(observes, acts), options, policy)
    model.save(tmp_path / "m.zip")
    expected = model.predict(obs := samples(observes), deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(load_policy(tmp_path / "m.zip").act(obs), expected, atol=2e-5)


def test_a_squashed_action_keeps_its_own_scale_when_mirrored_and_clipped(models, tmp_path):
    model = make(SAC, models.Noise(VECTOR, SKEWED), SDE)
    model.save(tmp_path / "m.zip")
    policy, narrow = (
        load_policy(tmp_path / "m.zip", convention="donkey"),
        spaces.Box(-0.3, 0.3, (2,)),
    )
    policy.bind(models.Noise(spaces.Dict(obs=VECTOR), narrow))
    expected = model.predict(obs := samples(VECTOR), deterministic=True)[0] * (-1, 1)
    np.testing.assert_allclose(policy.act(obs), expected.clip(-0.3, 0.3), atol=1e-5)
    assert policy.forward({"obs": obs}, np.zeros((24, 0), np.float32)).value is None
    with pytest.raises(InputError, match="value head"):
        hairpin.with_search(policy, 4)


def test_weights_from_before_pytorch_1_6(models, tmp_path, mutator):
    model = make(SAC, models.Noise(VECTOR, SKEWED))
    model.save(path := tmp_path / "m.zip")
    torch.save(model.policy.state_dict(), old := io.BytesIO(), _use_new_zipfile_serialization=False)
    models.rewritten(path, **{"policy.pth": old.getvalue()})
    expected = model.predict(obs := samples(VECTOR), deterministic=True)[0]
    np.testing.assert_allclose(load_policy(path).act(obs), expected, atol=1e-5)
    for _ in range(30):
        models.rewritten(path, **{"policy.pth": mutator.bytes(old.getvalue())})
        with contextlib.suppress(InputError):
            assert np.isfinite(load_policy(path).act(obs)).all()


class History(gymnasium.Wrapper):
    """As RL Zoo's HistoryWrapper: observations and then actions, the oldest first."""

    def __init__(self, env, horizon):
        super().__init__(env)
        self.horizon, boxes = horizon, (env.observation_space, env.action_space)
        self.observation_space = spaces.Box(-99, 99, (horizon * sum(x.shape[0] for x in boxes),))

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        self.seen, self.acted = [0 * obs] * self.horizon + [obs], [np.zeros(2)] * self.horizon
        return self.stack(), info

    def step(self, action):
        obs, *rest = self.env.step(action)
        self.seen.append(obs)
        self.acted.append(action)
        return self.stack(), *rest

    def stack(self):
        return np.concatenate(self.seen[-self.horizon :] + self.acted[-self.horizon :], dtype="f4")


class Recorder(gymnasium.ObservationWrapper):
    def observation(self, obs):
        self.last = obs
        return obs


def write_config(folder, **settings):
    """Write it as the Zoo does."""
    (folder / "m").mkdir(exist_ok=True)
    (folder / "m" / "config.yml").write_text(yaml.dump(OrderedDict(n_timesteps=1e6, **settings)))


@pytest.mark.parametrize(
    ("observes", "horizon", "frames", "normalise"),
    [(OFFSET, 3, 1, True), (OFFSET, 2, 3, True), (OFFSET, 1, 1, False), (IMAGE, 0, 2, False)],
)
def test_it_stacks_as_its_wrappers_did(observes, horizon, frames, normalise, models, tmp_path):
    inner = Recorder(models.Noise(observes, SKEWED))
    env = DummyVecEnv([lambda: History(inner, horizon) if horizon else inner])
    statistics = env = VecNormalize(env) if normalise else env
    env = VecFrameStack(env, frames) if frames > 1 else env
    model = make(A2C if frames > 2 else TQC, env, steps=12)  # off-policy, SB3 itself fails on those
    model.save(path := tmp_path / "m.zip")
    history = [{"rl_zoo3.wrappers.HistoryWrapper": {"horizon": horizon}}] * bool(horizon)
    wrappers = [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 9}}, *history]
    write_config(tmp_path, env_wrapper=wrappers, frame_stack=frames, normalize=normalise)
    if normalise:
        with pytest.raises(InputError, match="trained under VecNormalize"):
            load_policy(path)
        statistics.save(tmp_path / "m" / "vecnormalize.pkl")
        statistics.training = False
    policies = {(1, 1): load_policy(path), (-1, 1): load_policy(path, convention="donkey")}
    if horizon == 2:
        policies[1.0, 1.0, "onnx"] = load_policy(
            export(load_policy(path), tmp_path / "m.onnx").onnx
        )
    action = None
    for step in [0, 1, 2, 3, 4] * 2:
        obs = env.step(action)[0] if step else env.reset()
        action = model.predict(obs, deterministic=True)[0]
        for signs, policy in policies.items():
            found = policy.act(inner.last[None], [step == 0])
            np.testing.assert_allclose(found, action * signs[:2], atol=2e-5)
    if not normalise:  # what is stacked already is taken as it is
        np.testing.assert_allclose(policies[1, 1].act(obs), action, atol=2e-5)


@pytest.fixture(scope="module")
def _pendulum(tmp_path_factory):
    path = tmp_path_factory.mktemp("sb3") / "m.zip"
    make(SAC, gymnasium.make("Pendulum-v1"), steps=4).save(path)
    return path


@pytest.fixture
def pendulum(_pendulum, tmp_path):
    return shutil.copy(_pendulum, tmp_path / "m.zip")


def test_a_wrapper_whose_code_is_lacking_is_refused_by_name(pendulum, tmp_path):
    write_config(tmp_path, env_wrapper=[{"ae.wrapper.AutoencoderWrapper": {"ae_path": "ae.pkl"}}])
    policy = load_policy(pendulum)
    with pytest.raises(InputError, match=r"ae\.wrapper\.AutoencoderWrapper, whose code"):
        hairpin.evaluate(policy, env="Pendulum-v1")
    with pytest.raises(InputError, match="AutoencoderWrapper"):
        export(policy, tmp_path / "m.onnx")
    policy.bind(hairpin.make_batch("gymnasium.envs.classic_control:PendulumEnv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame_stack: 2", r"cannot have made its \(3,\)"),
        ("frame_stack: many", "whole number"),
        ("frame_stack: [", "is damaged"),
        ("frame_stack: !!python/object/apply:os.mkdir [sprung]", "whole number"),
    ],
)
def test_a_config_that_cannot_be_used_says_why(pendulum, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_policy(pendulum)
    assert not (tmp_path / "sprung").exists()


def test_an_off_policy_zip_without_statistics_is_noted_or_refused(pendulum, models, tmp_path):
    assert "learnt without one" in load_policy(pendulum).evaluation_notes[0]
    env = VecNormalize(DummyVecEnv([lambda: models.Noise(OFFSET, SKEWED)]))
    make(TD3, env, steps=4).save(pendulum)
    with pytest.raises(InputError, match="trained under VecNormalize"):
        load_policy(pendulum)


def test_it_teaches_imitation(pendulum, tmp_path):
    overrides = {"imitate": {"teacher": str(pendulum), "samples": 400, "rounds": 0}, "threads": 1}
    overrides |= {"validation.episodes": 1, "trackers.report": False, "background.mode": "off"}
    options = {
        "env": "Pendulum-v1",
        "steps": 30_000,
        "overrides": overrides | {"checkpoint.count": 1},
    }
    run = hairpin.train("imitate", out=tmp_path / "run", **options).run
    obs = hairpin.make_batch("Pendulum-v1", 16).reset().obs
    taught = load_policy(pendulum).act(obs)
    assert (
        np.abs(load_policy(run).act(obs) - taught).mean()
        < 0.7 * np.abs(taught - taught.mean()).mean()
    )


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_the_zoos_pendulums_swing_up(data, algorithm):
    result = hairpin.evaluate(
        data / "sb3" / algorithm / "Pendulum-v1.zip", env="Pendulum-v1", episodes=16
    )
    assert result.metrics["return"].mean > -350  # at random it is about -1,200
