"""Running figures on the episodes met in training."""

from collections import deque
from typing import Any

import numpy as np

from hairpin.sim.step import Step

_WINDOW = 100


class EpisodeStatistics:
    """Means over the last 100 episodes, as Stable-Baselines3 reports them."""

    def __init__(self, agents: int) -> None:
        self.returns, self.lengths = np.zeros(agents), np.zeros(agents, np.int64)
        self.recent: dict[str, deque[float]] = {}

    def record(self, step: Step, acted: np.ndarray[Any, Any]) -> None:
        self.returns += step.reward
        self.lengths += acted
        ended = np.flatnonzero(step.ended)
        if not len(ended):
            return
        figures = {"ep_rew_mean": self.returns, "ep_len_mean": self.lengths}
        if "success" in step.events:
            figures["success_rate"] = step.events["success"]
        for name, values in figures.items():
            self.recent.setdefault(name, deque(maxlen=_WINDOW)).extend(values[ended].tolist())
        self.returns[ended] = self.lengths[ended] = 0

    def means(self) -> dict[str, float]:
        return {f"rollout/{name}": float(np.mean(values)) for name, values in self.recent.items()}

    def save_state(self) -> dict[str, Any]:
        recent = {name: list(values) for name, values in self.recent.items()}
        return {
            "returns": self.returns.tolist(),
            "lengths": self.lengths.tolist(),
            "recent": recent,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.returns[:], self.lengths[:] = state["returns"], state["lengths"]
        self.recent = {name: deque(values, _WINDOW) for name, values in state["recent"].items()}
