import numpy as np
import pytest

from hairpin.sim.dynamics import WHEELBASE_SHARE

NO_LAG = {"steering_lag": 0, "pedal_lag": 0}
RATE = 100


def proving_ground(rig, speed=0.0, **car):
    race = {"start": "line", "tick_rate": RATE, "ticks": 10**6, "stall_seconds": 100}
    sim = rig.sim(rig.straight(width=120), race=race, car=car)
    rig.put(sim, 0, 0, speed=speed)
    return sim


def velocities(run):
    return np.diff(run["pose"][:, :2], axis=0) * RATE


def test_full_throttle_against_drag_follows_the_closed_form(rig):
    sim = proving_ground(rig, acceleration=5, top_speed=20, power=1000, **NO_LAG)
    run = rig.drive(sim, (0, 1), 12 * RATE)
    expected = 20**2 / 5 * np.log(np.cosh(5 * run["seconds"] / 20))
    np.testing.assert_allclose(run["pose"][:, 0], expected, rtol=2e-3, atol=1e-3)
    assert velocities(run)[-1, 0] == pytest.approx(20, rel=0.01)


def test_power_limits_acceleration_at_speed(rig):
    sim = proving_ground(rig, speed=20, power=50, top_speed=150, **NO_LAG)
    run = rig.drive(sim, (0, 1), RATE + 1)
    assert velocities(run)[-1, 0] == pytest.approx(np.sqrt(20**2 + 2 * 50 * 1), rel=2e-3)


def test_braking_distance_follows_the_closed_form_and_the_car_stays_stopped(rig):
    sim = proving_ground(rig, speed=20, braking=8, **NO_LAG)
    run, drag = rig.drive(sim, (0, -1), 4 * RATE), sim.settings.car.drag
    expected = np.log(1 + drag * 20**2 / 8) / (2 * drag)
    assert run["pose"][-1, 0] == pytest.approx(expected, rel=5e-3)
    assert not velocities(run)[-RATE:].any()


def test_the_brake_reverses_only_as_fast_as_allowed(rig):
    run = rig.drive(proving_ground(rig, reverse_speed=2), (0, -1), 2 * RATE)
    assert velocities(run)[-1, 0] == pytest.approx(-2, rel=0.01)


def test_the_pedal_lags_by_its_time_constant(rig):
    sim = proving_ground(rig, acceleration=4, top_speed=150, pedal_lag=0.5)
    speed = velocities(rig.drive(sim, (0, 1), RATE))[-1, 0]
    assert speed == pytest.approx(4 * (1 - 0.5 * (1 - np.exp(-2))), rel=0.01)


def test_the_steering_lags_by_its_time_constant(rig):
    def turn_rates(lag):
        sim = proving_ground(rig, speed=5, top_speed=150, steering_lag=lag)
        return np.diff(rig.drive(sim, (0.1, 0), 30)["pose"][:, 2])

    assert turn_rates(0.3)[-1] / turn_rates(0)[-1] == pytest.approx(1 - np.exp(-1), rel=0.01)


@pytest.mark.parametrize("side", [1, -1])
def test_a_slow_car_circles_the_point_that_its_wheels_aim_at(rig, side):
    sim = proving_ground(rig, speed=3, understeer=0, max_steering=0.5, top_speed=150, **NO_LAG)
    wheelbase = WHEELBASE_SHARE * sim.settings.car.length
    pivot = np.array([-wheelbase / 2, side * wheelbase / np.tan(0.5)])
    path = rig.drive(sim, (side, 0), 2 * RATE)["pose"][:, :2]
    np.testing.assert_allclose(np.hypot(*(path - pivot).T), np.hypot(*pivot), rtol=1e-3)


@pytest.mark.parametrize("throttle", [0, 1, -1])
def test_tyres_give_no_more_than_their_grip(rig, throttle):
    sim = proving_ground(rig, speed=24, grip=8, top_speed=150, power=500, **NO_LAG)
    velocity = velocities(rig.drive(sim, (1, throttle), RATE))[::10]
    acceleration = np.hypot(*np.diff(velocity, axis=0).T) * RATE / 10
    np.testing.assert_allclose(acceleration, 8, rtol=0.08)


def test_corners_need_braking(rig, tracks):
    for track in tracks:
        careful, flat_out = (rig.sim(track, race={"start": "line"}) for _ in range(2))
        steer = rig.pilot(flat_out)
        assert rig.drive(careful, rig.pilot(careful))["success"][-1]
        run = rig.drive(flat_out, lambda steer=steer: (steer()[0, 0], 1))
        assert run["offroad"][-1] or run["collision"][-1]
