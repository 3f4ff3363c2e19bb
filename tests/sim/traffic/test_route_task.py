"""Drives along hand-made routes, scored from their records."""

import numpy as np
import pytest

import hairpin
from hairpin.config.maps import MapSettings
from hairpin.evaluation.replay import find_difference
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.maps.routes import Itinerary, Planner, routes_through
from hairpin.maps.scene import AgentKind, Cone, LaneKind, Light, Signal, StopSign
from hairpin.policy.base import Decision, Policy
from hairpin.policy.scripted import builtin_policy
from hairpin.sim.traffic.network import CROSSING
from hairpin.sim.traffic.state import PARKED

ALONE = {"vehicles": 0, "pedestrians": 0}


class Puppet(Policy):
    """Coasts along x at 10 m/s and at the y that `aside` gives, past bodies parked at `others`."""

    def __init__(self, rig, aside=lambda x: 0.0, others=()):
        self.rig, self.aside, self.others = rig, aside, others

    def bind(self, env):
        self.sim = env

    def forward(self, obs, state):
        task, x = self.sim.task, self.sim.poses()[0, 0]
        self.rig.put(self.sim, x, self.aside(x), speed=10)
        for index, (at, kind) in enumerate(self.others, 1):
            task.state.drivers["control"][0, index] = PARKED
            body = task.bodies[0, index]
            body["x"], body["y"], body["speed"], body["kind"] = at, 0, 0, kind
            body["last_x"], body["last_y"], body["length"] = at, 0, 1
        return Decision(np.zeros((1, 2), np.float32), state)


def on_route(street, road, options=None, **route):
    """A simulator whose route leads from x = 10 to 210."""
    ends = Itinerary("a", "road", np.array([(10.0, 0, 0), (210, 0, 0)]), np.zeros(2))
    scene = road.replace(route=Planner(road).plan(ends))
    return street.sim(scene, options=options, start="route", route=ALONE | route)


def drive(sim, policy):
    policy = builtin_policy(policy) if isinstance(policy, str) else policy
    (record,) = run_episodes(sim, policy, assign(1, 1, 0, "test"))
    return record, hairpin.episode_stat(record), hairpin.episode_event(record)


@pytest.mark.parametrize("repeat", [1, 3])
def test_a_lawful_drive_scores_in_full_and_has_goals_all_along(street, repeat):
    lines = {
        "signals": (Signal(0, 60, np.array([Light.GREEN])),),
        "stop_signs": (StopSign(0, 150),),
    }
    sim = on_route(street, street.road(**lines), {"action_repeat": repeat})
    record, stat, events = drive(sim, "idm")
    assert (record.outcome, stat["score_composed"], len(stat), len(events)) == (
        "success",
        1,
        24,
        14,
    )
    assert stat["route_completed_in_km"] == pytest.approx(0.1985, abs=0.001)
    counts = "encounter_light", "light_passed", "encounter_stop", "stop_passed"
    assert [stat[name] for name in counts] == [1, 1, 1, 1]
    assert events["encounter_light"][0]["tl_loc"] == pytest.approx([6, 0, 0], abs=1.5)
    assert events["encounter_stop"][0]["ev_loc"] == pytest.approx([131.5, 0, 0], abs=1.5)
    assert 1 <= record.count("goal") <= 6
    assert find_difference(sim, [record]) is None


def test_each_infraction_counts_once_and_the_drive_goes_on(street, rig):
    lines = {"signals": (Signal(0, 40, np.array([Light.RED])),), "stop_signs": (StopSign(0, 70),)}
    sim = on_route(street, street.road(**lines, cones=(Cone(100, 0),)), vehicles=2)
    others = (130, AgentKind.VEHICLE), (160, AgentKind.PEDESTRIAN)
    record, stat, events = drive(sim, Puppet(rig, others=others))
    assert stat["score_composed"] == pytest.approx(0.7 * 0.8 * 0.65 * 0.6 * 0.5)
    assert (record.outcome, stat["is_route_completed"]) == ("collision", 1)
    assert (stat["light_passed"], stat["stop_passed"], stat["is_route_completed_nocrash"]) == (
        0,
        0,
        0,
    )
    assert stat["red_light"] == pytest.approx(1 / 0.2, rel=0.02)
    (crash,) = events["collisions_vehicle"]
    assert (crash["other_actor_id"], crash["oa_loc"]) == (1, [130, 0, 0])
    assert crash["intensity"] == pytest.approx(10, abs=0.1)
    assert events["red_light"][0]["tl_loc"] == [40, 0, 0]
    assert events["stop_infraction"][0]["stop_loc"] == [70, 0, 0]


@pytest.mark.parametrize(
    ("y", "junction", "outside", "wrong"),
    [(-2.9, None, 0, 0), (-3.2, None, 0.25, 0), (3, None, 0, 0.25), (3, 1, 0, 0)],
)
def test_the_share_driven_out_of_lane_is_taken_off(street, rig, y, junction, outside, wrong):
    lanes = street.lane((0, 0), (600, 0)), street.lane((600, 3.5), (0, 3.5), junction=junction)
    sim = on_route(street, street.road(lanes=lanes, edges=()))
    _, stat, events = drive(sim, Puppet(rig, lambda x: y * (50 < x < 100)))
    shares = stat["percentage_outside_lane"], stat["percentage_wrong_lane"]
    assert shares == pytest.approx((outside, wrong), abs=0.01)
    assert stat["score_composed"] == pytest.approx(1 - outside - wrong, abs=0.01)
    assert len(events["wrong_lane"]) == pytest.approx(200 * wrong, abs=1)


def test_a_kerb_forfeits_success_but_no_points(street, rig):
    road = street.road(edges=(street.edge((50, -0.5), (60, -0.5)),))
    record, stat, events = drive(on_route(street, road), Puppet(rig))
    assert (record.outcome, stat["score_composed"], len(events["collisions_others"])) == (
        "offroad",
        1,
        1,
    )


@pytest.mark.parametrize(("y", "covered"), [(31, 41), (16, 101), (14, 200)])
def test_straying_far_or_for_long_ends_the_drive(street, rig, y, covered):
    sim = on_route(street, street.road(edges=()))
    record, stat, events = drive(sim, Puppet(rig, lambda x: y * (x > 49.5)))
    assert record.outcome == "route_deviation"
    assert stat["score_route"] == pytest.approx(covered / 200, abs=0.01)
    assert [each["ev_loc"][1] for each in events["route_dev"]] == [y]


@pytest.mark.parametrize(
    ("route", "outcome", "steps"),
    [({}, "blocked", 901), ({"seconds_per_metre": 0.1}, "timeout", 250)],
)
def test_standing_still_ends_the_drive(street, route, outcome, steps):
    record, stat, events = drive(on_route(street, street.road(), **route), "stationary")
    assert (record.outcome, stat["length"], stat["score_composed"]) == (outcome, steps, 0)
    assert (events["timeout"], len(events["vehicle_blocked"])) == (steps == 250, steps == 901)


def test_a_route_may_end_where_the_road_does(street):
    record, _, _ = drive(on_route(street, street.road(210, edges=())), "idm")
    assert record.outcome == "success"


def test_scenes_without_routes_are_refused(street):
    with pytest.raises(hairpin.InputError, match="only for the routes suite"):
        street.sim(street.road(), start="route")


def test_an_episode_owes_nothing_to_the_other_routes_or_worlds(street, town):
    scenes = routes_through([town], MapSettings(route_length=100), 3)
    traffic = {"start": "route", "route": {"vehicles": 24, "pedestrians": 8}}
    together = street.sim(scenes, options={"worlds": 3, "threads": 2}, **traffic)
    records = run_episodes(together, builtin_policy("idm"), assign(3, 3, 0, "test"))
    assert [record.route for record in records] == ["0", "1", "2"]
    assert find_difference(street.sim(scenes[2], **traffic), records[2:]) is None


def test_pedestrians_cross_the_road_and_idm_lets_them(street, rig):
    walks = [[(0, -4), (600, -4)], [(600, 4), (0, 4)]]
    sidewalks = [street.lane(*points, kind=LaneKind.SIDEWALK) for points in walks]
    road = street.road(lanes=(street.lane((0, 0), (600, 0)), *sidewalks))
    sim = on_route(street, road, pedestrians=100)
    pilot, kinds, crossed = rig.pilot(sim, "idm"), sim.task.map.nodes.rows["kind"], set()
    while not (step := sim.step(pilot())).ended[0]:
        on_crossing = kinds[sim.task.state.drivers["node"][0]] == CROSSING
        aside = np.abs(sim.task.bodies["y"][0] + sim.task.map_tables.origins[0, 1])
        crossed |= set(np.flatnonzero(on_crossing & (aside < 1)))
        assert aside.max() < 6
    assert step.events["success"][0]
    assert len(crossed) > 10
