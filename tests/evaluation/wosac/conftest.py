import numpy as np
import pytest

from hairpin.maps.scene import AgentKind, Edge, Lane, Log, Scene


@pytest.fixture
def street():
    """Along +x at 11 m/s: a car, one 30 m ahead that is lost for a while, and one that comes late.

    A pedestrian stands at the roadside. The first car and the pedestrian are scored.
    """
    positions, velocities = np.zeros((4, 91, 3)), np.zeros((4, 91, 2))
    positions[:3, :, 0] = np.array([[0], [30], [-30]]) + 1.1 * np.arange(91)
    positions[3] = 50, 4, 0
    velocities[:3, :, 0] = 11
    valid = np.ones((4, 91), bool)
    valid[1, 40:45] = valid[2, :20] = False
    positions[~valid], velocities[~valid] = 0, 0
    log = Log(
        ids=np.array([40, 7, 12, 25]),
        kinds=np.array([AgentKind.VEHICLE] * 3 + [AgentKind.PEDESTRIAN]),
        sizes=np.array([(4.0, 2.0, 1.5)] * 3 + [(0.8, 0.8, 1.8)]),
        positions=positions,
        headings=np.zeros((4, 91)),
        velocities=velocities,
        valid=valid,
        goals=positions[:, -1, :2],
        expert=np.zeros(4, bool),
        recorder=0,
        to_predict=(3, 0),
    )
    line, flat = np.array([[-100.0, 0], [200, 0]]), np.zeros(2)
    edges = Edge(line - np.array([0, 5]), flat), Edge(line[::-1] + np.array([0, 5]), flat)
    return Scene("street", "test", (Lane(line, flat + 2, flat + 2, flat),), edges, log=log)
