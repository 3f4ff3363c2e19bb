"""An environment that goes wrong on demand, in whichever process makes it."""

import ctypes
import os
import signal
import tempfile
import time
from pathlib import Path

import filelock
import gymnasium
import numpy as np
import torch


class Faulty(gymnasium.Env):
    """Pays its action, for 3 steps."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None, file=None, render_mode=None):
        self.fault, self.file = fault, file and Path(file)

    def reset(self, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        if self.fault:
            print("Chatter on standard output", flush=True)
            getattr(self, self.fault)()
        self.steps += 1
        return np.ones(1, np.float32), float(action[0]), self.steps == 3, False, {}

    def render(self):
        return np.full((16, 16, 3), 80 * self.steps, np.uint8)

    def dawdle(self):
        while not self.file.exists():
            time.sleep(0.01)

    def gamble(self):
        torch.rand(1)

    def crash(self):
        raise ZeroDivisionError("as asked")

    def die(self):
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def hang(self):
        time.sleep(600)

    def starve(self):
        """Get no time below the trainer's priority, as on a machine that is always busy."""
        own, trainers = (os.getpriority(os.PRIO_PROCESS, pid) for pid in (0, os.getppid()))
        if own > trainers:
            self.hang()

    def seize(self):
        """Hang without letting go of the GIL, holding a temporary file and a lock on `file`."""
        if os.getpriority(os.PRIO_PROCESS, 0) == os.getpriority(os.PRIO_PROCESS, os.getppid()) < 19:
            self.hang()  # this is the second process, which takes over when training ends
        with filelock.FileLock(self.file), tempfile.NamedTemporaryFile() as temporary:
            report = f"{os.getpriority(os.PRIO_PROCESS, 0)} {temporary.name}"
            self.file.with_suffix(".part").write_text(report)
            self.file.with_suffix(".part").rename(self.file.with_suffix(".txt"))
            ctypes.PyDLL(None).sleep(600)
