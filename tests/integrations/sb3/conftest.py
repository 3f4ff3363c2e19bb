import io
import json
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO


class Noise(gymnasium.Env):
    """Any spaces, with random observations and rewards."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(), False, False, {}


class Models:
    """Makes zips with the real library, and edits them."""

    Noise = Noise
    DONKEY = spaces.Box(np.float32([-1, 0]), np.float32([1, 1]))

    @staticmethod
    def trained(path, observes, acts, kind="MlpPolicy", algorithm=PPO, **options):
        """After a few updates, and with outputs large enough to reach the bounds at times."""
        sizes = {"batch_size": 8, "n_epochs": 2} if algorithm is PPO else {}
        options = {"ortho_init": False, "log_std_init": -0.7, **options}
        env = Noise(observes, acts)
        model = algorithm(kind, env, n_steps=8, seed=0, policy_kwargs=options, **sizes).learn(16)
        with torch.no_grad():
            model.policy.action_net.weight *= 3
        model.save(path)
        return model

    @staticmethod
    def rewritten(path, data=None, weights=None, **members):
        """`data` and `weights` change those members in place. One given as None is left out."""
        with zipfile.ZipFile(path) as archive:
            content = {name: archive.read(name) for name in archive.namelist()}
        if data:
            data(tree := json.loads(content["data"]))
            content["data"] = json.dumps(tree)
        if weights:
            weights(tensors := torch.load(io.BytesIO(content["policy.pth"]), weights_only=True))
            torch.save(tensors, packed := io.BytesIO())
            content["policy.pth"] = packed.getvalue()
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, value in (content | members).items():
                if value is not None:
                    archive.writestr(name, value)


@pytest.fixture(scope="session")
def models():
    return Models
