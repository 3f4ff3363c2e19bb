from typing import Literal

from pydantic import Field

from hairpin.settings import Settings


class SearchSettings(Settings):
    simulations: int = Field(0, ge=0, le=4096)
    """For each decision (`--search`). With 0 the network acts alone."""
    method: Literal["gumbel", "puct"] = "gumbel"
    """How simulations are shared out among actions. With continuous actions, `puct` is A0C."""
    candidates: int = Field(8, ge=1, le=256)
    """Actions that Gumbel search compares at the root."""
    value_scale: float = Field(0.1, gt=0, le=10**6)
    """How far values outweigh the policy in Gumbel search: the best action gains about 50 times
    this over the worst, in logits."""
    exploration: float = Field(1.25, ge=0, le=10**6)
    """PUCT's weight on untried actions, against values that are scaled to run from 0 to 1."""
    widening: float = Field(1.0, gt=0, le=256)
    """Where actions are drawn, a node may try `widening * visits ** widening_power` of them."""
    widening_power: float = Field(0.5, ge=0, le=1)
    """Lower values make trees narrower and deeper."""
    backup: Literal["mean", "max"] = "mean"
    """Whether a node is worth the mean of the simulations through it, or its best action."""
    temperature: float = Field(0.0, ge=0, le=10**6)
    """Reward for each nat of entropy at each decision, which makes the backup soft."""
    repeat: int = Field(1, ge=1, le=100)
    """Steps for which each action is held, in the tree and for real."""
    gamma: float | None = Field(None, ge=0, le=1)
    """Discount a step of training. By default, the one that the value head was trained with."""
