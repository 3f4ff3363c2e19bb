import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from hairpin.maps.scene import Cone
from hairpin.policy.neural import shrink_frames

LENS = {"height": 240, "width": 320, "field_of_view": 1.2}
MOUNTS = [
    {"mount_x": 0.0, "mount_y": 0.0, "mount_z": 2.0, "pitch": 0.2, "yaw": 0.0},
    {"mount_x": 1.5, "mount_y": -0.7, "mount_z": 1.0, "pitch": -0.05, "yaw": 0.15},
    {"mount_x": -1.0, "mount_y": 1.0, "mount_z": 7.0, "pitch": 0.45, "yaw": -0.2},
]


def pinhole(sim, point):
    """Row and column at which agent 0's camera should show a point of the map."""
    camera, (x, y, heading) = sim.settings.camera, sim.poses()[0]
    mount = Rotation.from_euler("z", heading).apply([camera.mount_x, camera.mount_y, 0])
    aim = Rotation.from_euler("ZY", [heading + camera.yaw, camera.pitch])
    ahead, left, up = aim.inv().apply(point - mount - (x, y, camera.mount_z))
    focal = camera.width / 2 / np.tan(camera.field_of_view / 2)
    middle = (np.array([camera.height, camera.width]) - 1) / 2
    return middle - focal * np.array([up, left]) / ahead


def colour_at(sim, frame, point):
    row, column = np.rint(pinhole(sim, point)).astype(int)
    assert min(row, column) >= 0
    return frame[row, column].astype(int)


def render(rig, track, mount=MOUNTS[0], pose=(100, 1, 0.05), other_car=None):
    race = {"cars": 2 if other_car else 1}
    sim = rig.sim(track, sensor="camera", camera=LENS | mount, race=race)
    if other_car:
        rig.put(sim, *other_car, agent=1)
    return sim, rig.put(sim, *pose).obs["camera"][0]


def extent(changed):
    """Top, left, bottom and right of the pixels that are set."""
    places = np.argwhere(changed)
    return np.concatenate([places.min(axis=0), places.max(axis=0)])


def differ(a, b):
    return (a != b).any(axis=2)


@pytest.mark.parametrize("mount", MOUNTS)
def test_a_cone_stands_where_a_pinhole_camera_puts_it(rig, mount):
    sim, frame = render(rig, rig.straight(cones=[Cone(113, 2, radius=0.5)]), mount)
    top, left, bottom, right = extent(differ(frame, render(rig, rig.straight(), mount)[1]))
    base = [(112.5, 2, 0), (113.5, 2, 0), (113, 1.5, 0), (113, 2.5, 0)]
    rows, columns = np.array([pinhole(sim, point) for point in base]).T
    np.testing.assert_allclose([left, right], [columns.min(), columns.max()], atol=2)
    assert rows.mean() - 1 <= bottom <= rows.max()
    assert top == pytest.approx(pinhole(sim, (113, 2, 2.7 * 0.5))[0], abs=1.5)


@pytest.mark.parametrize("mount", MOUNTS)
def test_road_paint_verge_and_barrier_show_where_a_pinhole_camera_puts_them(rig, mount):
    sim, frame = render(rig, rig.straight(width=8, verge=2), mount)
    road, paint = colour_at(sim, frame, (115, 2, 0)), colour_at(sim, frame, (115, 3.9, 0))
    verge, barrier = colour_at(sim, frame, (115, 5, 0)), colour_at(sim, frame, (117, 6, 0.5))
    assert road.max() < 120
    assert np.ptp(road) < 20
    assert paint.min() > 200
    assert verge[1] > max(verge[0], verge[2]) + 30
    assert barrier[2] > 130, "barriers are blue and white"


def test_the_horizon_divides_sky_from_ground(rig):
    sim, frame = render(rig, rig.straight(), pose=(100, 0, 0))
    horizon, ahead = pinhole(sim, (1e9, 0, 0))[0], frame[:, 160].astype(int)
    is_blue = ahead[:, 2] > ahead[:, 1]
    assert is_blue.argmin() == np.ceil(horizon)


def test_a_car_fills_its_box(rig):
    sim, frame = render(rig, rig.straight(), other_car=(112, -1, 0))
    seen = extent(differ(frame, render(rig, rig.straight())[1]))
    car = sim.settings.car
    signs = np.array(np.meshgrid([-0.5, 0.5], [-0.5, 0.5], [0, 1])).reshape(3, -1).T
    corners = np.array([112, -1, 0]) + signs * (car.length, car.width, car.height)
    pixels = np.array([pinhole(sim, corner) for corner in corners])
    np.testing.assert_allclose(seen, [*pixels.min(axis=0), *pixels.max(axis=0)], atol=7)


def test_nearer_things_hide_those_behind_them(rig):
    low = MOUNTS[1] | {"mount_z": 0.6, "mount_y": 0.0}

    def shows_cone(x, y, other_car=None):
        with_cone, without = (
            render(rig, rig.straight(cones=cones), low, (100, 0, 0), other_car)[1]
            for cones in ([Cone(x, y)], [])
        )
        return differ(with_cone, without).sum()

    assert shows_cone(120, 0) > 20
    assert shows_cone(120, 0, other_car=(112, 0, 0)) <= 8, "only between the wheels"
    assert shows_cone(107, 0, other_car=(112, 0, 0)) == shows_cone(107, 0)
    assert shows_cone(125, 8) > 20
    assert shows_cone(125, 10) == 0, "behind the barrier"
    assert shows_cone(90, 0) == 0, "behind the camera"


@pytest.mark.parametrize(
    "camera",
    [
        {"crop_top": 0.35, "crop_bottom": 0.25, "policy_height": 24, "policy_width": 40},
        {"crop_top": 0.0, "crop_bottom": 0.0, "policy_height": 120, "policy_width": 160},
        {"height": 67, "width": 101, "crop_top": 0.2, "policy_height": 7, "policy_width": 14},
        {"crop_top": 0.0, "crop_bottom": 0.0, "policy_height": 1, "policy_width": 1},
    ],
)
def test_policy_frames_equal_whole_frames_cropped_and_averaged(rig, tracks, camera):
    whole, small = (
        rig.sim(tracks, 6, sensor="camera", camera=camera, race={"cars": 2}, policy_frames=shrunk)
        for shrunk in (False, True)
    )
    frames, view = rig.look(whole).obs["camera"], whole.settings.camera.view
    band = frames[:, view.top :][:, : view.rows * view.block_height]
    blocks = band[:, :, : view.columns * view.block_width].reshape(
        -1, view.rows, view.block_height, view.columns, view.block_width, 3
    )
    expected = np.floor(blocks.mean(axis=(2, 4)) + 0.5)
    np.testing.assert_array_equal(rig.look(small).obs["camera"], expected)
    np.testing.assert_array_equal(shrink_frames(torch.from_numpy(frames), view), expected)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 37), (50, 2)])
def test_odd_sizes_fill_the_whole_frame(rig, tracks, height, width):
    sim = rig.sim(tracks, sensor="camera", camera={"height": height, "width": width})
    frame = rig.look(sim).obs["camera"][0]
    assert frame.shape == (height, width, 3)
    assert frame.any(axis=2).all()


@pytest.mark.parametrize(("crop_top", "is_halved"), [(0.35, True), (0.34, False)])
def test_a_draft_shows_the_same_view_and_is_exact_where_it_cannot_be_halved(
    rig, tracks, crop_top, is_halved
):
    def look(draft):
        camera = {"draft": draft, "crop_top": crop_top}
        sim = rig.sim(tracks, 6, sensor="camera", camera=camera, policy_frames=True)
        return rig.look(sim).obs["camera"].astype(int)

    errors = np.abs(look(True) - look(False))
    assert errors.any() == is_halved
    assert errors.mean() < np.abs(np.diff(look(False), axis=1)).mean() / 2  # a row's shift
