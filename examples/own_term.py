"""A traffic reward term of your own, which each agent draws a weight for and observes.

Train with it: hairpin train examples/own_term.toml
"""

import numpy as np

import hairpin

QUIET_SPEED = 8.0  # m/s


def loudness(report: np.ndarray) -> np.ndarray:
    """[agents] metres driven in this step beyond what the quiet speed allows."""
    return np.maximum(np.abs(report["speed"]) - QUIET_SPEED, 0) * report["step_seconds"]


NOISE = hairpin.Term(
    "noise", "Per metre beyond the quiet speed.", -0.1, 0.0, loudness, safe="middle", bold="high"
)
