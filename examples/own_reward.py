"""A reward term of your own. Train with it: hairpin train examples/own_reward.toml"""

import numpy as np

SPEED_LIMIT = 15.0  # m/s


def speeding(report: np.ndarray) -> np.ndarray:
    """[agents] metres driven in this step beyond what the speed limit allows."""
    return np.maximum(report["speed"] - SPEED_LIMIT, 0) * report["step_seconds"]
