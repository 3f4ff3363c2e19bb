"""Running figures on the episodes met in training."""

from collections import deque
from collections.abc import Mapping, Sequence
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
        figures = {name: values[ended] for name, values in figures.items()}
        judged = (
            ended[step.measured["success"][ended] != 0] if "success" in step.measured else ended
        )
        if "success" in step.events and len(judged):
            figures["success_rate"] = step.events["success"][judged]
        for name, values in figures.items():
            self.recent.setdefault(name, deque(maxlen=_WINDOW)).extend(values.tolist())
        self.returns[ended] = self.lengths[ended] = 0

    def sums(self) -> dict[str, tuple[float, int]]:
        return {name: (sum(values), len(values)) for name, values in self.recent.items()}

    def means(self) -> dict[str, float]:
        return recent_means([self.sums()])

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


def recent_means(parts: Sequence[Mapping[str, tuple[float, int]]]) -> dict[str, float]:
    """Over the `sums` of several environments."""
    names = dict.fromkeys(name for part in parts for name in part)
    totals = {name: np.sum([x[name] for x in parts if name in x], axis=0) for name in names}
    return {f"rollout/{name}": float(total / count) for name, (total, count) in totals.items()}
