from dataclasses import replace

import numpy as np
import pytest

from hairpin.config.sim.terms import TERMS
from hairpin.errors import InputError
from hairpin.maps.scene import Light, Signal, StopSign
from hairpin.sim.sensors.vector.traffic import COEFFICIENTS_AT

FAR = (500, 0)
RANGES = {"goal_radius": (2, 6), "collision": (-3, -1)}


@pytest.fixture(scope="module")
def situations(street):
    """For each term: a scene, an action, and the amount of it in the first second."""
    car, scene, held = street.agent, street.logged, street.AS_LOGGED
    cruising = car(0, speed=10)
    red = street.road(signals=(Signal(0, 5, np.full(91, Light.RED)),))
    driving = scene(cruising)
    standing = replace(driving.log, velocities=0 * driving.log.velocities)
    left_behind = replace(driving, log=standing)
    return {
        "goal": (scene(car(0, speed=10, goal=(8, 0))), held, 1),
        "progress": (scene(cruising), held, 10),
        "collision": (scene(cruising, car(8)), held, 1.5),
        "offroad": (scene(car(0, 4.5, 20)), held, 2),
        "red_light": (scene(cruising, on=red), held, 1 + 3 / 10),  # and 3 m just short of it
        "stop_sign": (scene(cruising, on=street.road(stop_signs=(StopSign(0, 5),))), held, 1),
        "overspeed": (scene(car(0, speed=13)), held, 3),
        "comfort": (scene(cruising), (0, 1), 1.1),  # harsh throughout, and one jerk
        "lane_alignment": (scene(car(9, 0, 1, np.pi / 3)), held, 0.5),
        "lane_centring": (scene(car(0, 0.5, 10)), held, 2.5),
        "velocity": (scene(car(0, speed=2)), held, 0.4),
        "reverse": (scene(car(50, speed=-2)), held, 2),
        "time": (scene(cruising), held, 1),
        "log_distance": (left_behind, (0, 0), 5.5),  # 1 m at the first tick, 10 m at the last
    }


@pytest.mark.parametrize("name", [term.name for term in TERMS if term.measure])
def test_each_reward_term_pays_its_coefficient_times_its_amount(street, rig, situations, name):
    scene, action, amount = situations[name]
    drive = rig.drive(street.sim(scene, {name: -3}), action, 10)
    assert drive["reward"].sum() == pytest.approx(-3 * amount, rel=1e-3)
    np.testing.assert_array_equal(drive[f"reward/{name}"], drive["reward"])


def test_the_goal_radius_and_centre_bias_take_effect(street, rig):
    scene = street.logged(street.agent(0, 0.5, 10, goal=(20.5, 0.5)))
    near = rig.drive(street.sim(scene, {"goal_radius": 6}), street.AS_LOGGED)
    assert near["seconds"][-1] == pytest.approx(1.5)
    for bias, charge in [(0.5, 0), (-0.5, -10)]:
        sim = street.sim(scene, {"lane_centring": -1, "centre_bias": bias})
        assert rig.drive(sim, street.AS_LOGGED, 10)["reward"].sum() == pytest.approx(charge)


@pytest.mark.parametrize("dynamics", ["acceleration", "jerk"])
@pytest.mark.parametrize(
    ("gain", "like"), [("throttle_gain", (0.1, 0.5)), ("steering_gain", (0.05, 1))]
)
def test_gains_scale_the_actions(street, rig, dynamics, gain, like):
    scene = street.logged(street.agent(0, speed=10))
    halved = rig.drive(street.sim(scene, {gain: 0.5}, dynamics=dynamics), (0.1, 1), 5)
    plain = rig.drive(street.sim(scene, dynamics=dynamics), like, 5)
    np.testing.assert_allclose(halved["pose"], plain["pose"], atol=1e-5)


def test_the_acceleration_gain_scales_the_engine(street, rig):
    sim = street.sim(street.logged(street.agent(0, goal=FAR)), {"acceleration_gain": 1.5})
    assert rig.drive(sim, (0, 1), 10)["distance"][-1] == pytest.approx(3, rel=0.01)


def test_coefficients_are_drawn_for_each_agent_and_episode_and_observed(street):
    scene = street.logged(street.agent(0, goal=FAR), street.agent(20, goal=FAR), steps=3)
    sim = street.sim(scene, {"time": (-30, -10)}, {"worlds": 200})
    seen = sim.reset().obs["vector"][:, COEFFICIENTS_AT].copy()
    assert np.histogram(seen, 2, (-1, 1))[0].tolist() == pytest.approx([200, 200], abs=40)
    assert [(seen == -1).sum(), (seen == 1).sum()] == pytest.approx([80, 80], abs=25)
    within = np.abs(seen) < 1
    assert len(set(seen[within])) > within.sum() - 3
    np.testing.assert_allclose(sim.step(np.zeros((400, 2))).reward, seen - 2, atol=1e-5)
    assert (sim.step(np.zeros((400, 2))).obs["vector"][:, COEFFICIENTS_AT] != seen)[within].all()


@pytest.mark.parametrize(
    ("name", "seen", "warns"),
    [("safe", [-1, -1], 0), ("bold", [1, 1], 0), ("mine", [0.5, 0], 0), ("wild", [-1, -3], 1)],
)
def test_pins_keep_the_scale_of_training_and_warn_outside_it(
    street, rig, caplog, name, seen, warns
):
    own = {"mine": {"goal_radius": 5, "collision": -2}, "wild": {"collision": -5}}
    scene = street.logged(street.agent(0, goal=FAR), street.agent(1))
    sim = street.sim(scene, RANGES, conditioning=name, conditionings=own)
    assert rig.look(sim).obs["vector"][0, COEFFICIENTS_AT:][:2].tolist() == seen
    assert sim.step([[0, 0]]).reward[0] == seen[1] - 2
    street.sim(scene, RANGES, conditioning=name, conditionings=own)
    assert caplog.text.count("outside the range of training") == warns


@pytest.mark.parametrize("name", ["safe", "bold"])
def test_the_named_settings_pin_every_term_within_its_default_range(rig, street, caplog, name):
    traffic = {"conditioning": name, "spawn": {"vehicles": 4}}
    coefficients = rig.sim(street.road(), task="traffic", traffic=traffic).task.state.coefficients
    assert not np.ptp(coefficients[0], axis=0).any()
    assert "outside" not in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conditioning": "saef"}, "Did you mean 'safe'"),
        ({"conditionings": {"mine": {"colision": -1}}}, "Did you mean 'collision'"),
        ({"rewards": {"steering_gain": 0}}, "steering_gain should be greater than 0"),
    ],
)
def test_bad_conditioning_is_refused(street, options, message):
    with pytest.raises(InputError, match=message):
        street.sim(street.road(), **options)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("len", "should be a hairpin.Term"),
        ("Term('time', '', 0, 1, len)", "Two reward terms are called 'time'"),
        ("Term('own', '', 1, 0, len)", "from low to high"),
        ("Term('own', '', 0, 1, len, safe='lowest')", "pinned at 'lowest'"),
        ("Term('own', '', 0, 1, len)", "one number for each agent"),
    ],
)
def test_a_bad_own_term_is_refused(street, tmp_path, term, message):
    (tmp_path / "mine.py").write_text(f"from hairpin import Term\nOWN = {term}")
    with pytest.raises(InputError, match=message):
        street.sim(street.road(), custom_rewards=[f"{tmp_path / 'mine.py'}:OWN"])


def test_an_own_term_has_a_view_for_each_agent_that_acted(street, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hairpin import Term\n"
        "def speed(report, views):\n"
        "    return [view.road_users().speeds[agent] for view, agent in views]\n"
        "OWN = Term('own', '', 1, 1, speed)"
    )
    alone = street.logged(street.agent(0, speed=3))
    pair = street.logged(street.agent(0, speed=5), street.agent(30, speed=7))
    own = [f"{tmp_path / 'mine.py'}:OWN"]
    sim = street.sim([alone, pair], options={"worlds": 2}, custom_rewards=own)
    sim.reset(scenes=[0, 1])
    step = sim.step(np.tile(street.AS_LOGGED, (4, 1)))
    assert step.reward_terms["own"].tolist() == [3, 0, 5, 7]
