"""Comfort against nuPlan's definition, written out with SciPy's filter."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import savgol_filter

import hairpin


def beyond_bounds(speeds, headings):
    """[6, ticks] whether each of nuPlan's bounds is broken, from states that include the start."""
    forward, lateral = np.diff(speeds) / 0.1, speeds[1:] * np.diff(headings) / 0.1

    def fitted(values, window, degree=2, derivative=0):
        return savgol_filter(values, min(window, len(values)), degree, derivative, delta=0.1)

    return np.array(
        [
            (fitted(forward, 8) > 2.40) | (fitted(forward, 8) < -4.05),
            np.abs(fitted(lateral, 8)) > 4.89,
            np.abs(fitted(fitted(forward, 8), 15, 2, 1)) > 4.13,
            np.abs(fitted(fitted(np.hypot(forward, lateral), 8), 15, 2, 1)) > 8.37,
            np.abs(fitted(headings[1:], 5, 2, 1)) > 0.95,
            np.abs(fitted(headings[1:], 5, 3, 2)) > 1.93,
        ]
    )


def erratic(street, rng, ticks, seen=slice(None)):
    """Make a log whose speed and heading wander, each by its own amount."""
    scene = street.logged(street.agent(0, goal=(500, 0), seen=seen), steps=ticks + 1)
    waves = np.sin(
        np.arange(ticks + 1) * rng.uniform(0.05, 0.4, (2, 1)) + rng.uniform(0, 6, (2, 1))
    )
    waves += rng.normal(0, 0.3, waves.shape)
    speeds = rng.uniform(0, 20) + np.cumsum(waves[0]) * rng.uniform(0, 0.5)
    headings = 3 + np.cumsum(waves[1]) * rng.uniform(0, 0.33) ** 2
    velocities = speeds[:, None] * np.c_[np.cos(headings), np.sin(headings)]
    wrapped = np.angle(np.exp(1j * headings))
    log = replace(scene.log, headings=wrapped[None], velocities=velocities[None])
    return scene.replace(log=log), speeds, headings


def test_each_bound_is_judged_as_scipy_smooths_it_whatever_the_length(street, rig):
    rng, sole_causes = np.random.default_rng(0), np.zeros(6)
    for ticks in [*range(5, 56), *[200] * 8]:
        scene, speeds, headings = erratic(street, rng, ticks)
        drive = rig.drive(street.sim(scene, on_offroad="ignore"), street.AS_LOGGED)
        broken = beyond_bounds(speeds, headings)
        assert drive["comfort_judged_seconds"][-1] == pytest.approx(ticks / 10)
        assert drive["uncomfortable_seconds"][-1] == pytest.approx(broken.any(axis=0).sum() / 10)
        sole_causes += broken[:, broken.sum(axis=0) == 1].sum(axis=1)
    assert sole_causes.all()


def test_a_gap_in_the_log_is_not_smoothed_over(street, rig):
    scene, speeds, headings = erratic(street, np.random.default_rng(1), 60, np.r_[0:30, 58:61])
    drive = rig.drive(street.sim(scene, on_offroad="ignore"), street.AS_LOGGED)
    broken = beyond_bounds(speeds[:30], headings[:30]).any(axis=0)
    assert drive["comfort_judged_seconds"][-1] == pytest.approx(2.9)
    assert drive["uncomfortable_seconds"][-1] == pytest.approx(broken.sum() / 10)


def test_a_respawn_is_no_jolt(street, rig):
    scene = street.logged(street.agent(0, speed=10, goal=(500, 0)), street.agent(30))
    drive = rig.drive(street.sim(scene, on_collision="respawn"), (0, 0.3))
    assert drive["collision"].sum() >= 2
    assert drive["uncomfortable_seconds"][-1] == 0 < 8 < drive["comfort_judged_seconds"][-1]


def test_real_humans_are_comfortable_and_have_no_metric_for_what_their_scenes_lack(data):
    humans, wild = (
        hairpin.evaluate(f"builtin:{name}", maps=data / "waymo" / "val", require="overspeed<=1")
        for name in ("log", "random")
    )
    assert humans.metrics["uncomfortable_time"].mean <= 0.15
    assert humans.metrics["uncomfortable_time"].high < wild.metrics["uncomfortable_time"].low
    assert not [name for name in humans.metrics if name.startswith(("overspeed", "red_light"))]
    assert humans.verdict.outcome == "inconclusive"
