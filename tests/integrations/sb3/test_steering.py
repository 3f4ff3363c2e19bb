"""A model that steers by Donkey's convention, over the wire and after import."""

import base64
import io
import json
import socket

import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import hairpin
from hairpin.integrations.donkey.server import make_server
from hairpin.integrations.donkey.tracks import save_track
from hairpin.integrations.onnx.export import export
from hairpin.integrations.onnx.hairpin_pilot import HairpinPilot
from hairpin.maps.generators.donkey import named_scene

STEPS, MAP = 25, "donkey:generated_track"
WORLD = {"sim.race.start": "line", "sim.race.ticks": STEPS + 1, "sim.race.end_off_road": False}


@pytest.fixture(scope="module")
def wired(models, tmp_path_factory):
    """The zip, and the frames, actions and places of SB3 itself driving as gym-donkeycar would."""
    path = tmp_path_factory.mktemp("sb3") / "donkey.zip"
    frame, small = spaces.Box(0, 255, (120, 160, 3), np.uint8), {"features_dim": 16}
    model = models.trained(path, frame, models.DONKEY, "CnnPolicy", features_extractor_kwargs=small)
    with torch.no_grad():  # it bears right, by an amount that depends on what it sees
        head = model.policy.action_net
        head.weight *= 5
        seen = model.policy.extract_features(torch.full((1, 3, 120, 160), 128))
        head.bias += torch.tensor([0.4, 0.7]) - head(seen)[0]
    model.save(path)

    with (
        make_server(lockstep=True).in_thread() as port,
        socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
        connection.makefile("rb") as lines,
    ):

        def ask(answer, **message):
            connection.sendall(json.dumps({key: str(x) for key, x in message.items()}).encode())
            return next(each for each in map(json.loads, lines) if each["msg_type"] == answer)

        ask("car_loaded", msg_type="load_scene", scene_name="generated_track")
        ask("protocol_version", msg_type="get_protocol_version")
        connection.sendall(b'{"msg_type": "cam_config", "img_enc": "PNG"}')
        told, drive = ask("telemetry", msg_type="control", steering=0, throttle=0, brake=1), []
        for _ in range(STEPS):
            image = np.array(Image.open(io.BytesIO(base64.b64decode(told["image"]))))
            action = model.predict(image, deterministic=True)[0]
            told = ask("telemetry", msg_type="control", steering=action[0], throttle=action[1])
            drive.append((image, action, (told["pos_x"], told["pos_z"])))
    return path, *map(np.array, zip(*drive, strict=True))


def path_driven(path, **options):
    result = hairpin.evaluate(
        path, setup="donkey", maps=MAP, episodes=1, overrides=WORLD, **options
    )
    with hairpin.make_simulator("donkey", MAP, worlds=1, overrides=WORLD) as sim:
        record, places = result.records[0], []
        sim.reset([record.seed])
        for action in record.actions[:STEPS]:
            sim.step(action[None])
            places.append(sim.poses()[0, :2])
    return np.array(places)


def test_it_drives_the_same_path_in_the_donkey_setup(wired):
    path, _, actions, places = wired
    assert np.ptp(actions[:, 0]) > 0.01
    np.testing.assert_allclose(path_driven(path), places, rtol=0, atol=1e-3)
    assert np.linalg.norm(path_driven(path, convention="hairpin")[-1] - places[-1]) > 0.2


@pytest.mark.parametrize("first_line", [0, 1], ids=["marked", "format 1"])
def test_it_steers_the_same_way_on_a_saved_track_with_no_setup_named(wired, tmp_path, first_line):
    path, _, actions, _ = wired
    save_track(named_scene(MAP), track := tmp_path / "track.csv")
    track.write_text("".join(track.read_text().splitlines(keepends=True)[first_line:]))
    result = hairpin.evaluate(path, maps=track, episodes=1, overrides=WORLD)
    assert actions[0, 0] > 0.2  # to the right, which Hairpin counts as negative
    np.testing.assert_allclose(result.records[0].actions[0], actions[0] * (-1, 1), atol=0.1)


@pytest.mark.parametrize("setup", [None, "donkey"])
def test_its_part_sends_what_it_sent_itself(wired, setup, tmp_path):
    path, frames, actions, _ = wired
    pilot = HairpinPilot(
        export(hairpin.load_policy(path), tmp_path / "pilot.onnx", setup=setup).onnx, max_throttle=1
    )
    np.testing.assert_allclose([pilot.run(frame) for frame in frames], actions, rtol=0, atol=1e-5)
