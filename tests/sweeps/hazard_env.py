"""An environment that goes wrong on demand."""

import os
import time
from pathlib import Path

import filelock
import gymnasium
import numpy as np


class Hazard(gymnasium.Env):
    """Pays `scale` times its action, in episodes of one step."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None, scale=1.0):
        self.fault, self.scale = fault, scale

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        if self.fault:
            getattr(self, self.fault)()
        return np.ones(1, np.float32), self.scale * float(action[0]), True, False, {}

    def stall_once(self):
        """Midway through the second trial, holding a lock for as long as it lives."""
        if (
            Path("runs/search/trials/001/state.safetensors").exists()
            and not Path("stalled").exists()
        ):
            with filelock.FileLock("alive"):
                Path("stalled").touch()
                time.sleep(600)

    def die_once(self):
        """Midway through the first trial, with no chance to clean up."""
        if Path("runs/search/trials/000/state.safetensors").exists() and not Path("died").exists():
            Path("died").touch()
            os._exit(137)

    def meet(self):
        """Waits until a second process has got this far."""
        if Path("runs/search/trials").exists():
            Path(f"met-{os.getpid()}").touch()
            while len(list(Path().glob("met-*"))) < 2:
                time.sleep(0.02)
