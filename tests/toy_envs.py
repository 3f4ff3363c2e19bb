"""Gymnasium environments whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step count and pays `reward` a step, until it is cut short or terminates."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=False, reward=1.0, hidden=False, spoil=None):
        self.length, self.terminates, self.reward = length, terminates, reward
        self.hidden, self.spoil = hidden, spoil

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        over, seen = self.count == self.length, 0 if self.hidden else self.count
        reward = self.reward
        if self.spoil and self.count == self.spoil["step"]:
            bad = float(self.spoil["with"])
            seen, reward = (bad, reward) if self.spoil["part"] == "obs" else (seen, bad)
        ending = over and self.terminates, over and not self.terminates
        return np.array([seen], np.float32), reward, *ending, {"is_success": action == 1}


class Recall(gymnasium.Env):
    """Shows a cue at first, and pays for repeating it some blank steps later, when asked."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(2, 5)
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.left -= 1
        over = bool(self.left == 0)
        obs = np.array([0, self.left == 1], np.float32)
        return obs, float(over and action == self.cue), over, False, {}


class Match(gymnasium.Env):
    """One-step episodes that pay for the action which an image and a sign together ask for."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (6, 6, 3), np.uint8), sign=spaces.Discrete(2)
    )

    def __init__(self, continuous=True):
        self.action_space = spaces.Box(0, 10, (2,)) if continuous else spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(2, size=2)
        image = np.zeros((6, 6, 3), np.uint8)
        image[3 * self.wanted[0] :][:3] = 255
        self.obs = {"image": image, "sign": self.wanted[1]}
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action)
        chosen = (action - 3) / 4 if isinstance(self.action_space, spaces.Box) else action
        return self.obs, -float(np.abs(chosen - self.wanted).mean()), True, False, {}


class Unrepeatable(Counter):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.random.default_rng().random(1, np.float32), {}


class Talker(Counter):
    observation_space = spaces.Dict(words=spaces.Sequence(spaces.Discrete(5)))


class Switches(Counter):
    action_space = spaces.MultiBinary(3)


class OldGym(Counter):
    def reset(self):
        return np.zeros(1, np.float32)


class Terse(Counter):
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32)


class Misshapen(Counter):
    observation_space = spaces.Box(0, 1, (3,))


class Nameless(Counter):
    observation_space = spaces.Dict(count=Counter.observation_space)


class Spaceless(Counter):
    action_space = 2


class Overmasked(Counter):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))
