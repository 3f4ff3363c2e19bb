import dataclasses
import tracemalloc

import av
import numpy as np
import pytest
import shapely
import torch
from gymnasium import spaces

from hairpin import evaluate
from hairpin.config.network import NetworkSettings
from hairpin.config.sim.race import RaceSettings
from hairpin.config.video import VideoSettings
from hairpin.evaluation.rollout import assign, run_episodes
from hairpin.maps.scene import AgentKind
from hairpin.policy.distributions import make_distribution
from hairpin.policy.network import ActorCritic
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import make_network
from hairpin.policy.scripted import builtin_policy
from hairpin.render import video as videos
from hairpin.render.canvas import ACCENT, BAD, TEXT, Canvas
from hairpin.render.panel import Panel, describe_action
from hairpin.render.video import Clip, choose_clips, render_driving
from hairpin.runs.records import EpisodeRecord, Event
from hairpin.sim.sensors.base import Sensor


def record(episode, agent=0, success=True, events=(), steps=100):
    happened = tuple(Event(step, name, True) for step, name in events)
    return EpisodeRecord(
        episode, agent, "", "", 0, "", success, 0, {}, happened, np.zeros((steps, 2))
    )


@pytest.fixture
def shoot(monkeypatch):
    """Drive episodes and draw their video, and give the RGB frames that would be encoded."""

    def frames(sim, policy, episodes=1, keep=np.copy, **settings):
        def collect(path, made, rate):
            shown_frames.extend(keep(frame[..., :3]) for frame in made)

        records, shown_frames = run_episodes(sim, policy, assign(episodes, 1, 0, "test")), []
        monkeypatch.setattr(videos, "write_video", collect)
        clips, video = choose_clips(records, 4), VideoSettings(**{"tile_width": 640, **settings})
        render_driving(None, clips, sim.scenes, sim.settings, video, policy)
        return shown_frames

    return frames


def untrained(sim, **settings):
    torch.manual_seed(0)
    return NetworkPolicy(
        ActorCritic(sim.observation_space, sim.action_space, NetworkSettings(**settings))
    )


def where(frame, colour):
    """Columns and rows of the view that have exactly this colour."""
    return np.argwhere((frame[:, :432] == colour).all(axis=2))[:, ::-1] + 0.5


def test_infractions_come_first_and_one_clean_episode_last():
    crashes = [record(3, 0, False, [(50, "offroad")]), record(3, 1, False, [(20, "collision")])]
    records = [record(0), record(1, success=False), record(2), *crashes]
    records += [record(4, success=None, events=[(9, "red_light")]), record(5, success=None)]

    def shown(most):
        return [(x.followed.episode, x.followed.agent) for x in choose_clips(records, most)]

    assert shown(1) == [(3, 1)]
    assert shown(3) == [(3, 1), (4, 0), (0, 0)]
    assert [episode for episode, _ in shown(9)] == [3, 4, 1, 0, 2, 5]


def test_a_short_clip_leads_up_to_the_failure():
    def steps(followed):
        return Clip(followed, [followed]).steps(3.0, 0.1)

    assert steps(record(0)) == range(30)
    assert steps(record(0, success=False)) == range(70, 100)
    assert steps(record(0, success=None, events=[(50, "collision")])) == range(31, 61)
    assert steps(record(0, success=False, steps=7)) == range(7)


def test_traffic_is_shown_as_h264_at_true_speed(tmp_path):
    path = tmp_path / "traffic.mp4"
    short = {"video.seconds": 0.5, "video.tile_width": 320}
    evaluate("builtin:log", setup="traffic", episodes=3, video=path, overrides=short)
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.average_rate) == ("h264", 10)
        assert (stream.width, stream.height, stream.frames) == (640, 360, 5 + 15)


@pytest.mark.parametrize("span", [36, 108])
def test_the_view_from_above_is_to_scale_with_north_up(street, shoot, span):
    walker = street.agent(28, 4, kind=AgentKind.PEDESTRIAN, size=(1, 1, 2))
    sim = street.sim(street.logged(street.agent(20, speed=5), walker, steps=8))
    first = shoot(sim, builtin_policy("log"), span=span, overlays=())[0]
    car, person = where(first, ACCENT), where(first, (250, 110, 210))
    middle = (car.min(axis=0) + car.max(axis=0)) / 2
    np.testing.assert_allclose(np.ptp(car, axis=0) + 1, np.array([4, 2]) * 432 / span, atol=1.5)
    np.testing.assert_allclose(person.mean(axis=0) - middle, np.array([8, -4]) * 432 / span, atol=1)


def test_each_overlay_can_be_left_out(street, shoot):
    sim = street.sim(street.logged(street.agent(20, speed=5), steps=8))
    options = (), ("observed",), ("route",), ("log",)
    frames = [shoot(sim, builtin_policy("stationary"), overlays=each)[6] for each in options]
    assert len({frame.tobytes() for frame in frames}) == 4


def test_a_collision_is_announced_when_it_happens(street, shoot):
    scene = street.logged(street.agent(20, speed=10), street.agent(29.5), steps=12)
    frames = shoot(street.sim(scene, on_collision="ignore"), builtin_policy("log"), overlays=())
    captioned = [len(where(frame[:50], BAD)) > 0 for frame in frames]
    assert captioned.index(True) == 5  # the sixth move of 1 m closes the gap of 5.5 m


@pytest.mark.parametrize(("limit", "shown"), [(10.0, {"overspeed"}), (None, set())])
def test_the_panel_has_no_row_for_what_the_map_cannot_measure(
    street, shoot, monkeypatch, limit, shown
):
    rows = set()
    monkeypatch.setattr(Panel, "show_rewards", lambda panel, now, so_far: rows.update(so_far))
    scene = street.logged(street.agent(0, speed=5), on=street.road(speed_limit=limit))
    sim = street.sim(scene, rewards={"overspeed": -1, "red_light": -1, "collision": -1})
    shoot(sim, builtin_policy("log"), seconds=0.2)
    assert rows & {"collision", "overspeed", "red_light"} == {"collision"} | shown


def test_a_short_clip_is_the_end_of_the_whole_one_for_a_policy_with_memory(rig, shoot):
    sim = rig.sim(rig.straight(), race={"stall_seconds": 0.6})
    policy = untrained(sim, lstm=8)
    whole, short = (shoot(sim, policy, 2, seconds=seconds) for seconds in (None, 0.2))
    assert len(whole) - len(short) >= 6
    for world in range(2):
        panel = np.s_[:, 640 * world + 432 : 640 * (world + 1)]
        np.testing.assert_array_equal(short[-1][panel], whole[-1][panel])
        assert (short[0][panel] != whole[0][panel]).any()


@pytest.mark.parametrize("sensor", ["camera", "lidar", "vector", "points", "birdview"])
@pytest.mark.parametrize("view", ["chase", "above"])
def test_every_sensor_is_shown_in_both_tasks_and_views(street, rig, shoot, sensor, view):
    race = rig.sim(rig.circle(), sensor=sensor, race={"ticks": 2})
    scene = street.logged(street.agent(20, speed=20), steps=3)
    traffic = street.sim(
        dataclasses.replace(scene, name="a\nname " * 99), options={"sensor": sensor}
    )
    for sim in race, traffic:
        frame = shoot(sim, builtin_policy("stationary"), view=view, tile_width=500)[0]
        assert frame.shape == (282, 500, 3)
        assert len(np.unique(frame[20:100, 350:490].reshape(-1, 3), axis=0)) > 3


def test_a_sensor_that_videos_do_not_know_is_shown(rig, shoot, monkeypatch):
    sim = rig.sim(rig.circle(), sensor="lidar", race={"ticks": 2})
    monkeypatch.setattr(type(sim.sensors[0]), "picture", Sensor.picture)
    window = shoot(sim, builtin_policy("stationary"))[0][22:134, 441:631]
    greys = window[np.ptp(window, axis=2) == 0]
    assert len(np.unique(greys)) > 5


def test_memory_does_not_grow_with_length(rig, shoot):
    sim, used = rig.sim(rig.circle(), race={"ticks": 120}), []

    def measure(frame):
        used.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        shoot(sim, builtin_policy("pure-pursuit"), keep=measure)
    finally:
        tracemalloc.stop()
    assert used[-1] - used[10] < 3 * 640 * 360 * 3


@pytest.mark.parametrize("sensor", ["vector", "points", "lidar"])
def test_observations_decode_to_where_things_are(street, rig, sensor):
    others = street.agent(32, 3, heading=0.4, size=(5, 2.2, 2)), street.agent(500)
    sim = street.sim(street.logged(street.agent(20, 1, 5), *others), options={"sensor": sensor})
    obs = {key: rows[0] for key, rows in rig.look(sim).obs.items()}
    seen = sim.sensors[0].picture(obs, 4.0, 2.0)
    if sensor != "lidar":
        np.testing.assert_allclose(
            seen.others, [[12, 2, np.cos(0.4), np.sin(0.4), 5, 2.2]], atol=1e-3
        )
    if sensor == "points":
        assert set(np.round(seen.segments[..., 1], 2).ravel().tolist()) == {-6, -1, 4}
    else:
        rightwards = seen.rays[seen.rays[:, 1] < -0.5 * np.abs(seen.rays[:, 0]) - 1]
        np.testing.assert_allclose(rightwards[:, 1], -6, atol=0.01)
        assert len(rightwards) > 5


@pytest.mark.parametrize("kind", ["gaussian", "beta", "mixture", "discrete"])
def test_the_log_probability_is_the_one_that_ppo_uses(kind):
    space = spaces.Discrete(15) if kind == "discrete" else spaces.Box(-1, 1, (2,))
    distribution = make_distribution(space, kind, 0.4).requires_grad_(False)
    output = torch.linspace(-0.7, 0.5, distribution.size)[None]
    sample = torch.tensor([[11]] if kind == "discrete" else [[-0.5, 1 - 1e-3]])
    own = {name: rows[0].numpy() for name, rows in distribution.describe(output).items()}
    action = distribution.to_action(sample.numpy())[0]
    choice = describe_action(action, own, (5, 3) if kind == "discrete" else None)
    assert choice.log_probability == pytest.approx(
        float(distribution.log_prob(output, sample)), abs=1e-3
    )
    controls = np.tanh([-0.5, 1]) if kind == "mixture" else (-0.5, 1)
    np.testing.assert_allclose(choice.controls, controls, atol=2e-3)


def test_a_clipped_action_has_the_probability_of_all_beyond_its_bound():
    gaussian = {"mean": np.array([-1.0, 3.0]), "std": np.array([0.1, 0.1])}
    choice = describe_action(np.array([-1.0, 1.0]), gaussian, None)
    assert choice.log_probability == pytest.approx(np.log(0.5 * 1.0))


@pytest.mark.parametrize("width", [0.3, 9.0])
def test_smoothed_lines_have_the_area_that_shapely_gives(width):
    canvas, line = Canvas(40, 30, 2.0, (0, 0, 0)), np.array([(-20.0, 3), (30, 22)])
    canvas.stroke(line, width, (255, 255, 255))
    shape = shapely.LineString(line).buffer(width / 2, cap_style="flat") & shapely.box(0, 0, 40, 30)
    assert canvas.pixels[..., :3].mean() / 255 * 40 * 30 == pytest.approx(shape.area, rel=0.03)


@pytest.mark.parametrize("view", ["above", "chase"])
def test_a_residual_is_shown_with_both_sets_of_waypoints(rig, shoot, view):
    sim = rig.sim(rig.straight(), race={"ticks": 2, "start": "line"})
    settings = NetworkSettings(waypoints={"count": 4}, delta={})
    network = make_network(sim.observation_space, sim.action_space, settings, sim.settings)
    with torch.no_grad():
        network.base.actor[-1].bias[::2] = 5  # straight ahead,
        network.actor[-1].bias[1] = 9  # and 2 m to the left of that
    frame = shoot(sim, NetworkPolicy(network), view=view, overlays=[])[0][:280]
    base, final = (where(frame[24:], colour) for colour in (TEXT, (255, 132, 48)))
    if view == "above":
        assert np.median(base[:, 1]) - np.median(final[:, 1]) == pytest.approx(
            2 * 432 / 70, abs=1.5
        )
    else:
        assert 100 < final[:, 0].min() < final[:, 0].max() < 216
        assert (np.abs(base[:, 0] - 216) < 3).sum() > 30


def test_a_choice_within_narrower_bounds_is_shown_in_the_actions_own_units():
    bounds = RaceSettings(throttle_min=0.2).action_space
    normal = {"mean": np.array([0.0, 0.0]), "std": np.array([0.5, 0.5])}
    choice = describe_action(np.float32([0, 0.2]), normal, None, bounds)
    throttles = np.linspace(-1, 1, choice.densities.shape[1])
    assert throttles[choice.densities[1].argmax()] == pytest.approx(0.6, abs=0.03)
    assert not choice.densities[1, throttles < 0.19].any()
    assert choice.parameters[1].split()[1::2] == ["+0.60", "0.20"]
    at_full_range = describe_action(np.float32([0, -1]), normal, None)
    assert choice.log_probability == pytest.approx(at_full_range.log_probability)
