import numpy as np
import pytest

from hairpin.maps.scene import AgentKind, Scene
from hairpin.sim.sensors.vector.conflicts import CONFLICTS_SIZE, CROSSING, LEADER, ON_FOOT
from hairpin.sim.sensors.vector.traffic import COEFFICIENTS_AT

FAR = (500, 0)
WALKER = {"kind": AgentKind.PEDESTRIAN, "size": (1, 1, 2)}


@pytest.fixture
def look(street, rig):
    """Gives the conflicts [3, 7] of the first agent, and checks that all else is as without."""

    def conflicts(*agents, on=None):
        scene, options = street.logged(*agents, on=on), {"vector": {"conflicts": True}}
        vector = rig.look(street.sim(scene, options=options)).obs["vector"][0]
        places = COEFFICIENTS_AT + np.arange(CONFLICTS_SIZE)
        plain = rig.look(street.sim(scene)).obs["vector"][0]
        np.testing.assert_array_equal(np.delete(vector, places), plain)
        return vector[places].reshape(3, -1)

    return conflicts


def gap(row):
    return 10 / row[0] - 10


def seconds(row):
    return 1 / row[3] - 1


def test_the_leader_is_the_nearest_one_ahead_in_the_lane(street, look):
    others = [(70, 0, 0), (44, 0.5, 4), (30, 3.5, 0), (14, 0, 20), (35, -3.5, 9, np.pi)]
    rows = look(street.agent(20, speed=10), *(street.agent(*each) for each in others))
    leader = rows[LEADER]
    assert (gap(leader), seconds(leader)) == pytest.approx((20, 0), abs=0.01)
    assert 10 * leader[1] == pytest.approx(6)
    assert 4 * leader[2] == pytest.approx(6**2 / (2 * 20), rel=0.01)
    assert not rows[[CROSSING, ON_FOOT]].any()


def test_round_a_bend_the_gap_is_along_the_lane_and_oncoming_cars_are_no_leaders(street, look):
    def on_circle(radius, angle):
        return radius * np.sin(angle), 20 - radius * np.cos(angle)

    lane = street.lane(*(on_circle(20, angle) for angle in np.linspace(0, np.pi, 64)))
    ahead = street.agent(*on_circle(20, 1.3), heading=1.3)
    beside = street.agent(*on_circle(24, 0.6), heading=0.6 + np.pi)  # straight ahead of the car
    own = street.agent(*on_circle(20, 0.1), 5, 0.1, goal=FAR)
    rows = look(own, ahead, beside, on=Scene("bend", "test", lanes=(lane,)))
    assert gap(rows[LEADER]) == pytest.approx(20 * 1.2 - 4, abs=0.3)
    assert rows[LEADER, 5] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("side", [1, -1])
def test_crossing_traffic_has_its_place_and_its_time_on_the_way(street, look, side):
    coming = street.agent(48, 13.3 * side, 5, -side * np.pi / 2)
    leaving = street.agent(40, -6 * side, 5, -side * np.pi / 2)
    late = street.agent(36, 30 * side, 5, -side * np.pi / 2)
    row = look(street.agent(20, speed=10), coming, leaving, late)[CROSSING]
    assert (gap(row), seconds(row)) == pytest.approx((25, 2), abs=0.01)
    assert row[4] == pytest.approx(0.5 / 2, abs=0.01)  # It is there half a second before the car.
    assert row[6] == pytest.approx(-side)


def test_a_pedestrian_hides_no_vehicle_and_one_on_a_bridge_is_no_conflict(street, look):
    above, walker = street.agent(26, z=8, **WALKER), street.agent(32, 3, 1, -np.pi / 2, **WALKER)
    rows = look(street.agent(20, speed=10), above, walker, street.agent(50))
    assert (gap(rows[ON_FOOT]), seconds(rows[ON_FOOT])) == pytest.approx((9.5, 1.2), abs=0.01)
    assert gap(rows[LEADER]) == pytest.approx(26, abs=0.01)


def test_away_from_any_lane_the_way_is_straight_ahead(street, look):
    own, other = street.agent(20, 30, 5, np.pi / 2), street.agent(20, 50, heading=np.pi / 2)
    assert gap(look(own, other)[LEADER]) == pytest.approx(16, abs=0.01)
