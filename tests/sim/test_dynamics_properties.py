import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hairpin.config.sim.car import CarSettings
from hairpin.sim.dynamics import car_record, drive, drive_by_jerk
from hairpin.sim.state import BODY

EXAMPLES = settings(max_examples=60, derandomize=True, deadline=None, database=None)
CONTROLS = st.lists(st.tuples(st.floats(-1, 1), st.floats(-1, 1)), min_size=1, max_size=4)
CARS = st.builds(
    CarSettings,
    length=st.floats(0.2, 30),
    grip=st.floats(1, 30),
    top_speed=st.floats(5, 150),
    reverse_speed=st.sampled_from([0, 3]),
    acceleration=st.floats(0.5, 20),
    braking=st.floats(0.5, 30),
    max_steering=st.floats(0.1, 1.2),
    understeer=st.floats(0, 0.1),
    steering_lag=st.sampled_from([0, 0.1, 2]),
    pedal_lag=st.sampled_from([0, 0.1, 2]),
)
MODELS, SHARES, DT = st.sampled_from([drive, drive_by_jerk]), st.floats(0, 1), 0.05


def trajectory(model, car, share, controls, heading=0.0):
    """The body after each tick, from a `share` of top speed. Each control is held for a second."""
    bodies, record, states = np.zeros(1, BODY), car_record(car, DT), []
    bodies["length"], bodies["speed"], bodies["heading"] = (
        car.length,
        share * car.top_speed,
        heading,
    )
    for steering, throttle in np.repeat(controls, 20, axis=0):
        model(bodies[0], record, steering, throttle, 1.0)
        states.append(bodies.copy())
    return np.concatenate(states)


@EXAMPLES
@given(MODELS, CARS, SHARES, CONTROLS)
def test_a_car_keeps_to_its_speeds_and_moves_as_far_as_they_say(model, car, share, controls):
    run = trajectory(model, car, share, controls)
    speeds = np.r_[share * car.top_speed, run["speed"]]
    assert -car.reverse_speed <= speeds.min() <= speeds.max() <= car.top_speed * 1.001
    assert (speeds[1:] * speeds[:-1] >= 0).all(), "it stops before it changes direction"
    moved = np.hypot(run["x"] - run["last_x"], run["y"] - run["last_y"])
    np.testing.assert_allclose(moved, np.abs(speeds[1:] + speeds[:-1]) / 2 * DT, atol=2e-4)
    np.testing.assert_allclose(run["cos"] + 1j * run["sin"], np.exp(1j * run["heading"]), atol=1e-6)
    assert np.abs(run["heading"]).max() <= np.pi + 1e-6


@EXAMPLES
@given(CARS, SHARES, CONTROLS)
def test_tyres_never_give_more_than_their_grip(car, share, controls):
    run = trajectory(drive, car, share, controls)
    before = np.r_[share * car.top_speed, run["speed"][:-1]]
    during = (before + run["speed"]) / 2
    # Forces are those of the tick's start.
    cornering = run["lateral_acceleration"] * before**2 / np.maximum(during**2, 1e-12)
    push = run["acceleration"] + car.drag * before * np.abs(before)
    assert np.hypot(cornering, push).max() <= car.grip * 1.001


@EXAMPLES
@given(MODELS, CARS, SHARES, CONTROLS, st.floats(-3, 3))
def test_left_is_like_right_and_no_direction_is_special(model, car, share, controls, heading):
    plain = trajectory(model, car, share, controls)
    other = trajectory(model, car, share, np.multiply(controls, (-1, 1)), heading)
    expected = (plain["x"] - 1j * plain["y"]) * np.exp(1j * heading)
    np.testing.assert_allclose(other["x"] + 1j * other["y"], expected, atol=0.01)
    np.testing.assert_allclose(other["speed"], plain["speed"], atol=1e-4)
