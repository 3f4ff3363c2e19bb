"""Gymnasium environments that try the copying which search depends on."""

import copy
import random
import threading

import gymnasium
import numpy as np
from gymnasium import spaces


class Coin(gymnasium.Env):
    """Pays 1 for calling a toss that has yet to be made."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, source="np_random"):
        self.source = source

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legacy, self.part = np.random.RandomState(seed % 2**32), Part(seed)
        self.hidden = {"alias": self.np_random, "own": np.random.default_rng(seed)}
        return np.zeros(1, np.float32), {}

    def step(self, action):
        sources = {"np_random": self.np_random, "legacy": self.legacy, "nested": self.part.random}
        sources |= self.hidden
        toss = sources.get(self.source, np.random).random() < 0.5
        return np.zeros(1, np.float32), float(action == toss), False, False, {}


class Part:
    def __init__(self, seed):
        self.random = random.Random(seed)


class StatelessCoin(Coin):
    def get_state(self):
        return None

    def set_state(self, state):
        pass


class Lock(gymnasium.Env):
    """Pays 1 for the digits of its code in order. A wrong one ends it, and 0 is never legal."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(4)
    code = (3, 1, 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.entered = []
        return 0, {"action_mask": np.array([0, 1, 1, 1], np.int8)}

    def step(self, action):
        assert action != 0
        self.entered.append(int(action))
        is_open = tuple(self.entered) == self.code
        is_over = is_open or action != self.code[len(self.entered) - 1]
        info = {"action_mask": np.array([0, 1, 1, 1], np.int8)}
        return len(self.entered), float(is_open), bool(is_over), False, info


class LastOnly(Coin):
    action_space = spaces.Discrete(50)

    def action_masks(self):
        return np.arange(50) == 49

    def step(self, action):
        assert action == 49
        return np.zeros(1, np.float32), 1.0, True, False, {}


class Aim(gymnasium.Env):
    """One step, which costs the squared distance from a fixed action."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(0, 10, (3,))
    best = (7, 4, 5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.zeros(1, np.float32), -float(((action - self.best) ** 2).sum()), True, False, {}

    get_state, set_state = StatelessCoin.get_state, StatelessCoin.set_state


class Uncopyable(Lock):
    def __init__(self):
        self.guard = threading.Lock()


class Rescued(Uncopyable):
    def get_state(self):
        return tuple(self.entered)

    def set_state(self, state):
        self.entered = list(state)


class Sharing(Lock):
    """Hands out the very list that it goes on to change."""

    def get_state(self):
        return self.entered

    def set_state(self, state):
        self.entered = state

    def step(self, action):
        self.entered.append(action)
        return len(self.entered) % 5, 0.0, False, False, {}


class Forgetful(Sharing):
    get_state, set_state = StatelessCoin.get_state, StatelessCoin.set_state


class Tiring(StatelessCoin):
    """Its state leaves out the count that ends it, which shows only late."""

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.count += 1
        return np.zeros(1, np.float32), 0.0, self.count >= 300, False, {}


class SelfCopying(Coin):
    def __deepcopy__(self, memo):
        return copy.copy(self)


class Unseeded(Coin):
    def reset(self, *, seed=None, options=None):
        self.legacy, self.part, self.hidden = None, Part(0), {}
        return np.zeros(1, np.float32), {}


class Rebuilt(Sharing):
    """Its copies begin afresh, like those of environments that pickle only their arguments."""

    get_state = set_state = property()

    def __deepcopy__(self, memo):
        fresh = Rebuilt()
        fresh.reset(seed=0)
        return fresh


class Unready(Rebuilt):
    def __deepcopy__(self, memo):
        return Unready()


class WrongMask(Lock):
    def action_masks(self):
        return [True, False]


def stacked():
    return gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 3)
