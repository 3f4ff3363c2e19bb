import numpy as np
import pytest
import torch
from scipy.ndimage import convolve1d

from hairpin.config.loading import load_config
from hairpin.config.sim.sensors import CameraRandomisation
from hairpin.maps.generators.track import generate_donkey_track
from hairpin.maps.track import resize_track
from hairpin.policy.neural import shrink_frames
from hairpin.sim.jit import as_record
from hairpin.sim.sensors.camera.optics import distort
from hairpin.sim.sensors.camera.rasterising import blank_pixels
from hairpin.sim.sensors.camera.shading import blur

LIMITS = {"mounting": 0.2, "aim": 0.05}
EVERYTHING = dict.fromkeys(CameraRandomisation.model_fields, 1.0) | LIMITS


def render_all(rig, scenes, randomise, worlds=12, **settings):
    sim = rig.sim(scenes, worlds, sensor="camera", camera={"randomise": randomise}, **settings)
    return sim, rig.look(sim).obs["camera"].copy()


def changed(a, b):
    return (a != b).any(axis=(1, 2, 3))


@pytest.mark.parametrize("aspect", EVERYTHING)
def test_each_aspect_gives_episodes_their_own_style_and_moves_no_car(rig, tracks, aspect):
    on_the_line = {"race": {"start": "line"}}
    plain_sim, plain = render_all(rig, tracks[0], {}, **on_the_line)
    sim, varied = render_all(rig, tracks[0], {aspect: EVERYTHING[aspect]}, **on_the_line)
    assert not changed(plain, plain[:1]).any()
    assert changed(varied, plain).mean() > 0.7
    assert len(np.unique(varied, axis=0)) >= 4
    np.testing.assert_array_equal(sim.poses(), plain_sim.poses())


def test_a_share_of_episodes_is_changed_and_the_others_are_plain(rig, tracks):
    plain, varied = (render_all(rig, tracks, x, 200)[1] for x in ({"light": 1e-9}, {"light": 0.3}))
    assert changed(varied, plain).mean() == pytest.approx(0.3, abs=0.1)


def test_a_style_lasts_an_episode_and_comes_back_with_a_snapshot(rig, tracks):
    race = {"start": "line", "ticks": 3}
    steady = EVERYTHING | {"optics": 0}
    sim, first = render_all(rig, tracks[0], steady, 4, race=race)
    saved, still = sim.snapshot(), np.zeros((4, 2))
    for _ in range(2):
        np.testing.assert_array_equal(sim.step(still).obs["camera"], first)
    step = sim.step(still)
    np.testing.assert_array_equal(step.final_obs["camera"], first)
    assert changed(step.obs["camera"], first).all()
    other = render_all(rig, tracks[0], steady, 4, race=race, seed=1, threads=2)[0]
    np.testing.assert_array_equal(other.restore(saved[::-1]).obs["camera"], first[::-1])


@pytest.mark.parametrize(
    ("height", "width", "top"), [(120, 160, 0.35), (67, 101, 0.35), (67, 101, 0.6), (1, 1, 0.35)]
)
def test_policy_frames_still_equal_whole_frames_shrunk(rig, tracks, height, width, top):
    camera = {"height": height, "width": width, "policy_width": 14, "randomise": EVERYTHING}
    camera["crop_top"] = top
    whole, small = (
        rig.sim(tracks, 12, sensor="camera", camera=camera, policy_frames=x) for x in (False, True)
    )
    frames = torch.from_numpy(rig.look(whole).obs["camera"])
    expected = shrink_frames(frames, whole.settings.camera.view)
    np.testing.assert_array_equal(rig.look(small).obs["camera"], expected)


def test_aim_moves_the_horizon_by_up_to_its_angle(rig):
    sim, frames = render_all(rig, rig.straight(), {"aim": 0.1}, 100, race={"start": "line"})
    ahead, lens = frames[:, :, 80].astype(int), sim.settings.camera
    horizons = (ahead[..., 2] > 170).argmin(axis=1) - 0.5
    pitches = np.arctan((59.5 - horizons) / 80 * np.tan(lens.field_of_view / 2))
    np.testing.assert_allclose([pitches.min(), pitches.max()], [0.1, 0.3], atol=0.02)


def test_shadows_stay_on_the_ground_as_the_car_moves(rig):
    from_above = {"pitch": np.pi / 2, "mount_z": 8, "field_of_view": np.pi / 2}

    def shade(x):
        sims = [
            rig.sim(rig.straight(width=40), 6, sensor="camera", camera=from_above | changes)
            for changes in ({"randomise": {"shadows": 1}}, {})
        ]
        for agent in range(6):
            shaded, plain = (rig.put(sim, x, 0, agent=agent).obs["camera"] for sim in sims)
        return shaded[..., 1] / plain[..., 1]

    before, after = shade(100), shade(102)  # a pixel is 0.1 m
    assert np.abs(after - before).mean() > 0.03
    assert np.abs(after[:, 20:] - before[:, :-20]).mean() < 0.005


def test_blur_is_a_binomial_filter_that_keeps_brightness():
    colours = np.random.default_rng(0).integers(0, 256, (20, 50, 4), np.uint8)
    colours[..., 3] = 0
    expected = colours.astype(float)
    for axis in (0, 0, 1, 1, 1):
        expected = convolve1d(expected, [0.25, 0.5, 0.25], axis)
    blur(colours.view(np.uint32)[..., 0], np.empty(50, np.uint32), 2, 3)
    errors = (colours - expected)[2:-2, 3:-3, :3]
    assert np.abs(errors).max() <= 2
    assert abs(errors.mean()) < 0.1


def test_towns_take_new_colours_but_keep_their_markings(rig, town):
    traffic = {"task": "traffic", "worlds": 1}
    plain = render_all(rig, town, {}, **traffic)[1]
    assert changed(render_all(rig, town, {"colours": 1}, **traffic)[1], plain).any()
    same = render_all(rig, town, {"markings": 1, "scenery": 1}, **traffic)[1]
    np.testing.assert_array_equal(same, plain)


def test_a_model_car_sees_its_track_as_a_full_size_car_would(rig):
    def below_the_trees(scale):
        car = {"length": 4.4 * scale, "width": 1.9 * scale}
        settings = {"camera": {"mount_z": 2.2 * scale}, "car": car, "race": {"start": "line"}}
        sim = rig.sim(resize_track(rig.circle(), scale), sensor="camera", **settings)
        return rig.look(sim).obs["camera"][0, 47:].astype(int)

    # The grain of the ground is laid from another origin.
    assert (np.abs(below_the_trees(1 / 16) - below_the_trees(1)) > 16).mean() < 0.005


def test_a_model_car_sees_from_above_as_a_full_size_car_would(rig):
    def mask(scale):
        car = {"length": 4.4 * scale, "width": 1.9 * scale}
        view, race = {"span": 38.4 * scale, "behind": 8 * scale}, {"start": "line", "cars": 2}
        track = resize_track(generate_donkey_track(0), 8 * scale)
        sim = rig.sim(track, sensor="birdview", birdview=view, car=car, race=race)
        return rig.look(sim).obs["birdview"][0, [1, 6]]  # the route and the other car

    assert mask(1).any(axis=(1, 2)).all()
    assert (mask(1 / 8) != mask(1)).sum() <= 2


def test_noise_changes_with_each_tick_and_comes_back_with_a_snapshot(rig, tracks):
    sim, first = render_all(rig, tracks[0], {"optics": 1}, race={"start": "line"})
    saved = sim.snapshot()
    errors = sim.step(np.zeros((12, 2))).obs["camera"].astype(int) - first
    assert 2 < errors.std() < 15
    assert abs(errors.mean()) < 0.2
    np.testing.assert_array_equal(sim.restore(saved).obs["camera"], first)


def test_other_builds_have_their_horizons_within_the_donkeys_band(rig):
    camera = load_config("donkey").sim.camera
    own = camera.model_dump() | {"mount_z": 2.2, "randomise": {"builds": 1}}
    sim = rig.sim(rig.straight(), 200, sensor="camera", camera=own, race={"start": "line"})
    ahead = rig.look(sim).obs["camera"][:, :, 80].astype(int)
    horizons = (ahead[..., 2] > 170).argmin(axis=1)
    assert np.percentile(horizons, [2, 98]) == pytest.approx([19, 53], abs=4)


def test_distortion_enlarges_the_middle_and_keeps_the_corners():
    straight, canvas = (
        np.arange(120 * 160, dtype=np.uint32).reshape(120, 160),
        blank_pixels(120, 160),
    )
    lens = as_record(height=120, centre_row=59.5, centre_column=79.5)
    distort(canvas, straight, np.empty(160, np.uint32), lens, 0.3)
    offsets = np.mgrid[:120, :160] - np.reshape([59.5, 79.5], (2, 1, 1))
    factors = 0.7 + 0.3 * (offsets**2).sum(axis=0) / (59.5**2 + 79.5**2)
    found = np.divmod(canvas, 160) - np.reshape([59.5, 79.5], (2, 1, 1))
    np.testing.assert_allclose(found, offsets * factors, atol=0.51)
