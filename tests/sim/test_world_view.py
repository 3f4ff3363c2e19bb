import numpy as np
import pytest

from hairpin.errors import InputError
from hairpin.maps.scene import AgentKind, Light, Signal


def test_traffic_is_seen_in_the_maps_own_frame(street, rig):
    states = np.array([Light.GREEN] + [Light.RED] * 90)
    road = street.road(signals=(Signal(0, 30.0, states),))
    walker = street.agent(28, 4, kind=AgentKind.PEDESTRIAN, size=(1, 1, 2))
    sim = street.sim(street.logged(street.agent(20, speed=5), walker, on=road))
    rig.look(sim)
    view = sim.view(0)
    users, lines, log = view.road_users(), view.stop_lines(), view.logged_path(0)
    assert view.scene is sim.scenes[0]
    np.testing.assert_allclose(users.positions[users.present], [(20, 0), (28, 4)], atol=1e-4)
    assert users.kinds[:2].tolist() == [AgentKind.VEHICLE, AgentKind.PEDESTRIAN]
    assert (users.speeds[0], users.sizes[0].tolist(), users.controlled[0]) == (5, [4, 2], True)
    np.testing.assert_allclose(lines.ends, [[(30, 1.75), (30, -1.75)]], atol=1e-3)
    np.testing.assert_allclose(log.positions, view.scene.log.positions[0, :, :2], atol=1e-3)
    np.testing.assert_allclose(view.goal(0).position, view.scene.log.goals[0], atol=1e-3)

    sim.step(np.zeros((sim.num_agents, 2)))
    assert (lines.states[0], view.stop_lines().states[0]) == (Light.GREEN, Light.RED)
    assert users.positions[0, 0] < view.road_users().positions[0, 0]
    assert view.logged_path(0).now == log.now + 1


def test_a_racer_has_the_centre_line_for_a_route_and_no_goal(rig):
    sim = rig.sim(rig.circle(), race={"start": "line"})
    rig.look(sim)
    view = sim.view(0)
    route = view.route(0, distance=40, points=5)
    np.testing.assert_allclose(view.road_users().positions, sim.poses()[:1, :2])
    np.testing.assert_allclose(np.hypot(*route.T), 50, atol=0.1)
    np.testing.assert_allclose(np.hypot(*np.diff(route, axis=0).T), 10, atol=1.1)
    assert (view.goal(0), view.logged_path(0), len(view.stop_lines().ends)) == (None, None, 0)
    with pytest.raises(InputError, match="world must be from 0"):
        sim.view(sim.num_worlds)
