import numpy as np
import pytest
import shapely

import hairpin
from hairpin.maps.scene import Cone
from hairpin.sim.sensors.vector.race import AHEAD_AT, LOOK_AHEAD, PLACE_AT, RAYS_AT


def distances(pose, angles, reach, obstacles):
    turned = pose[2] + angles
    ends = pose[:2] + reach * np.column_stack([np.cos(turned), np.sin(turned)])
    rays = shapely.linestrings(np.stack(np.broadcast_arrays(pose[:2], ends), axis=1))
    found = shapely.distance(shapely.Point(pose[:2]), shapely.intersection(rays, obstacles))
    return np.nan_to_num(found, nan=reach)


def test_readings_are_shapelys_distances_to_barriers_cones_and_cars(rig, shapes):
    track = hairpin.generate_track(1, cones=60)
    lidar = {"rays": 48, "field_of_view": 2 * np.pi, "range": 60}
    sim = rig.sim(track, worlds=4, sensor="lidar", lidar=lidar, race={"cars": 2})
    readings, poses, car = 60 * rig.look(sim).obs["lidar"], sim.poses(), sim.settings.car
    angles = np.linspace(-np.pi, np.pi, 48, endpoint=False)
    fixed, errors = shapes.barriers(track) | shapes.cones(track), []
    for agent, pose in enumerate(poses):
        other = shapes.box(*poses[agent ^ 1], car.length, car.width)
        errors.append(readings[agent] - distances(pose, angles, 60, fixed | other))
    # Barriers are simplified by up to 3 cm, which a glancing ray magnifies.
    assert np.quantile(np.abs(errors), 0.9) < 0.05
    assert np.abs(errors).max() < 0.5


def test_rays_run_from_right_to_left_and_read_1_where_nothing_is_in_range(rig):
    lidar = {"rays": 4, "field_of_view": 2 * np.pi, "range": 50}
    sim = rig.sim(rig.straight(width=12, verge=3), sensor="lidar", lidar=lidar)
    reading = rig.put(sim, 500, 2).obs["lidar"][0]
    np.testing.assert_allclose(reading, [1, 11 / 50, 1, 7 / 50], rtol=1e-4)


def test_own_state_is_speed_and_the_latest_actions_clipped(rig):
    sim = rig.sim(rig.straight(), sensor="lidar", race={"start": "line"}, car={"top_speed": 40})
    for action in ([0.9, 0.9], [0.1, 0.2], [0.3, 0.4], [-5, 0.6]):
        sim.step([action])
    state = rig.put(sim, 10, 0, speed=10).obs["state"][0]
    np.testing.assert_allclose(state, [0.25, -1, 0.6, 0.3, 0.4, 0.1, 0.2], rtol=1e-6)


def test_the_vector_gives_the_place_on_the_road_and_the_cone_ahead(rig):
    track = rig.straight(width=12, cones=[Cone(20.3, 2, radius=0.3)])
    sim = rig.sim(track, race={"start": "line"}, car={"length": 4})
    rig.put(sim, 10, 2)
    vector = sim.step([[0, 0]]).obs["vector"][0]
    np.testing.assert_allclose(vector[PLACE_AT:AHEAD_AT], [2 / 4, 0, 4 / 8, 8 / 8], atol=1e-5)
    points = vector[AHEAD_AT:RAYS_AT].reshape(-1, 2) * 4 * np.array(LOOK_AHEAD)[:, None]
    np.testing.assert_allclose(points[:, 0], 4 * np.array(LOOK_AHEAD), atol=3)
    np.testing.assert_allclose(points[:, 1], -2, atol=1e-4)
    assert vector[RAYS_AT:] == pytest.approx([0] * 8 + [1 - 10 / 40] + [0] * 7, abs=1e-4)


def test_a_teacher_sees_a_circle_alike_between_its_stations(rig):
    sim = rig.sim(rig.circle(50.0), race={"privileged": True, "start": "line"})
    lengths = np.array([0.5, 1, 1.5, 2.25, 3, 4, 5.5, 7, 9])
    bearings = lengths * 4.4 / 50 / 2  # a chord leaves the tangent by half its arc
    reference = np.sqrt(9.81 * 50)
    for angle in 0.005, 0.015, 0.025:
        pose = 50 * np.cos(angle), 50 * np.sin(angle), angle + np.pi / 2
        (seen,) = rig.put(sim, *pose, speed=reference / 2).obs["privileged"]
        assert seen[5:23:2] / 4 == pytest.approx(bearings, abs=0.006)
        assert seen[4:23:2] == pytest.approx(-1.5, abs=0.1)
