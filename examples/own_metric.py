"""Metrics of your own, which own_metric.toml names. Each is a function of a `hairpin.Episode`."""

import numpy as np


def closest_approach(episode):
    """Return the least distance in metres to the centre of another road user."""
    users, ego = episode.road_users, episode.ego
    distances = np.linalg.norm(users.positions - ego.positions[:, None], axis=2)
    others = users.present & ego.present[:, None]
    others[:, episode.agent] = False
    return distances[others].min() if others.any() else None


def reverses(episode):
    return (episode.ego.speeds < -0.5).any()
