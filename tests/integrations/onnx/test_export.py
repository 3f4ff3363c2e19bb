import json
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import hairpin
from hairpin.cli import main
from hairpin.config.loading import config_text, load_config
from hairpin.config.network import NetworkSettings
from hairpin.integrations.onnx import export as exporting
from hairpin.integrations.onnx import graph
from hairpin.integrations.onnx.hairpin_pilot import HairpinPilot
from hairpin.policy.checkpoint import save_checkpoint
from hairpin.policy.neural import NetworkPolicy
from hairpin.policy.planners import make_network
from hairpin.sim.simulator import Simulator

# Every input that the part supplies, and bounds that are not the usual ones.
EVERYTHING = {"network.lstm": 8, "sim.race.state": True, "sim.action_repeat": 2}
EVERYTHING |= {"network.distribution": "beta"}
EVERYTHING |= {"sim.race.throttle_min": 0.2, "sim.race.steer_limit": 0.8, "maps.generated": 1}


def saved(path, observes, acts, settings, view=None, setup=None):
    """A checkpoint whose actions depend strongly on all that it observes."""
    torch.manual_seed(0)
    policy = NetworkPolicy(make_network(observes, acts, settings), view)
    torch.nn.init.normal_(policy.network.actor[-1].weight, std=1.0)
    policy.setup, policy.trained_on = setup, frozenset(["tub:" + "record00" * 40_000])
    save_checkpoint(path, policy, 0)
    return policy


def export(source, target, trust_code=False, **options):
    policy = hairpin.load_policy(source, trust_code=trust_code)
    return exporting.export(policy, target, trust_code=trust_code, **options)


def simulator(**options):
    return hairpin.make_simulator("donkey", threads=1, overrides=EVERYTHING, **options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("export"), load_config("donkey", EVERYTHING)
    with simulator(worlds=1) as whole:
        small = Simulator(whole.scenes, config.sim, worlds=1, threads=1, policy_frames=True)
    described = config.network, config.sim.camera.view, config.model_dump(mode="json")
    policy = saved(folder / "policy", small.observation_space, small.action_space, *described)
    return policy, export(folder / "policy", folder / "car" / "pilot.onnx")


def test_the_file_is_a_policy_that_acts_as_the_one_it_came_from(exported):
    policy, result = exported
    loaded = hairpin.load_policy(result.onnx)
    assert (loaded.view, loaded.weights_sha256()) == (policy.view, policy.weights_sha256())
    assert loaded.trained_on == policy.trained_on
    assert loaded.adapt_to(load_config("donkey"))[1].sim.action_repeat == 2
    with simulator(worlds=2) as sim:
        loaded.bind(sim)
        step = sim.reset()
        for count in range(6):
            obs, first = {k: x for k, x in step.obs.items() if k != "history"}, [count == 0] * 2
            action = loaded.act(obs, first)
            np.testing.assert_allclose(action, policy.act(obs, first), rtol=0, atol=1e-5)
            step = sim.step(action)


def test_the_file_takes_whole_frames_and_any_batch_and_carries_the_lstm(exported):
    policy, result = exported
    session = onnxruntime.InferenceSession(result.onnx)
    assert {each.name: (each.type, each.shape[1:]) for each in session.get_inputs()} == {
        "camera": ("tensor(uint8)", [120, 160, 3]),
        "history": ("tensor(float)", [8]),
        "state": ("tensor(float)", [policy.observation_space["state"].shape[0]]),
        "memory": ("tensor(float)", [16]),
    }
    with simulator(worlds=5) as sim:
        step, memory, seen = sim.reset(), np.zeros((5, 16), np.float32), []
        for count in range(6):
            action, memory = session.run(["action", "next_memory"], {**step.obs, "memory": memory})
            expected = policy.act(step.obs, np.full(5, count == 0))
            np.testing.assert_allclose(action, expected, rtol=0, atol=1e-5)
            step, seen = sim.step(action), [*seen, action]
    assert np.std(seen, axis=(0, 1)).min() > 0.01
    assert (result.checked, result.notes) == (120, ())


def test_two_files_are_written_and_neither_tells_of_this_machine(exported):
    result = exported[1]
    assert set(result.onnx.parent.iterdir()) == {result.onnx, result.part}
    for hint in (b".py", Path(torch.__file__).parents[1].name.encode(), bytes(result.onnx.parent)):
        assert hint not in result.onnx.read_bytes()


@pytest.mark.parametrize("cap", [1.0, 0.25])
def test_the_part_drives_as_the_policy_would_but_for_its_sign_and_cap(exported, cap):
    policy, result = exported
    pilot, throttles = HairpinPilot(result.onnx, max_throttle=cap), []
    assert pilot.run(None) == (0, 0)
    with simulator(worlds=1) as sim:
        step = sim.reset()
        for count in range(10):
            steering, throttle = policy.act(step.obs, [count == 0])[0]
            speed = step.obs["state"][0, 0] * sim.settings.car.top_speed
            controls = pilot.run(step.obs["camera"][0], speed)
            np.testing.assert_allclose(controls, (-steering, min(throttle, cap)), atol=1e-5)
            assert pilot.run(np.zeros((120, 160, 3), np.uint8), 0) == controls  # it is held
            step, throttles = sim.step([[-controls[0], controls[1]]]), [*throttles, throttle]
    assert max(throttles) > 0.25


def test_the_part_is_told_what_the_car_really_did(exported):
    policy, result = exported
    pilot = HairpinPilot(result.onnx, max_throttle=1, loop_rate=10)  # it decides on every frame
    with simulator(worlds=1) as sim:
        step, driven = sim.reset(), (None, None)
        for count in range(6):
            expected = policy.act(step.obs, [count == 0])[0] * (-1, 1)
            speed = step.obs["state"][0, 0] * sim.settings.car.top_speed
            found = pilot.run(step.obs["camera"][0], speed, *driven)
            np.testing.assert_allclose(found, expected, atol=1e-5)
            driven = 0.1 * count, 0.9 - 0.1 * count  # by hand
            step = sim.step([[-driven[0], driven[1]]])


def test_as_donkeycars_config_the_part_keeps_the_owners_and_adds_itself(
    exported, tmp_path, monkeypatch
):
    class Vehicle(list):
        def add(self, part, inputs=(), outputs=()):
            self.append((part, inputs, outputs))

    monkeypatch.setitem(sys.modules, "donkeycar", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "donkeycar.vehicle", SimpleNamespace(Vehicle=Vehicle))
    shutil.copytree(exported[1].onnx.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.py").write_text("DRIVE_LOOP_HZ = 40\nIMAGE_W = 160")
    (tmp_path / "myconfig.py").write_text("IMAGE_W = 224\nHAIRPIN_MAX_THROTTLE = 0.5")
    settings = runpy.run_path(str(tmp_path / "hairpin_pilot.py"), run_name="config")
    car = Vehicle()
    car.add("camera", outputs=["cam/image_array"])
    car.add("launch", inputs=["user/mode", "pilot/throttle"], outputs=["pilot/throttle"])
    car.add("drive mode", inputs=["pilot/angle", "pilot/throttle"])
    _, (pilot, inputs, outputs), _, _ = car
    assert (settings["IMAGE_W"], pilot.max_throttle, pilot.repeat) == (224, 0.5, 4)
    assert (inputs[2:], outputs) == (["steering", "throttle"], ["pilot/angle", "pilot/throttle"])
    shutil.copy(tmp_path / "pilot.onnx", tmp_path / "other.onnx")
    with pytest.raises(ValueError, match="Set HAIRPIN_MODEL"):
        runpy.run_path(str(tmp_path / "hairpin_pilot.py"), run_name="config")


def test_the_part_needs_nothing_of_hairpin_or_torch(exported):
    script = (
        "import sys; sys.modules.update(hairpin=None, torch=None, onnx=None, gymnasium=None)\n"
        "import numpy; from hairpin_pilot import HairpinPilot\n"
        "print(list(HairpinPilot('pilot.onnx').run(numpy.ones((120, 160, 3), 'uint8'), 1.0)))"
    )
    file = exported[1].onnx
    printed = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=file.parent)
    assert json.loads(printed) == list(HairpinPilot(file).run(np.ones((120, 160, 3), "u1"), 1.0))


def test_the_part_says_what_is_wrong_with_its_inputs(exported):
    file, frame = exported[1].onnx, np.zeros((120, 160, 3), np.uint8)
    with pytest.raises(ValueError, match="from 0 to 1, not 30"):
        HairpinPilot(file, max_throttle=30)
    pilot = HairpinPilot(file)
    for wrong in (frame[:100], frame / 255):
        with pytest.raises(ValueError, match="IMAGE_H"):
            pilot.run(wrong, 0)
    with pytest.raises(ValueError, match="enc/speed"):
        pilot.run(frame)


def test_choices_and_sets_of_rows_are_exported_but_get_no_part(tmp_path, capsys):
    observes = spaces.Dict(agents=spaces.Box(-1, 1, (4, 3)), goal=spaces.Box(-1, 1, (2,)))
    acts = spaces.MultiDiscrete([3, 5], start=[-1, 2])
    policy = saved(tmp_path / "policy", observes, acts, NetworkSettings())
    assert (
        main(["export", str(tmp_path / "policy"), "--onnx", str(tmp_path / "p.onnx"), "--json"])
        == 0
    )
    printed = capsys.readouterr()
    summary = json.loads(printed.out)
    assert (summary["part"], summary["largest_difference"], printed.err) == (None, 0, "")
    assert "random numbers for 'agents', 'goal'" in summary["notes"][0]
    observes.seed(0)
    obs = {key: value[None] for key, value in observes.sample().items()}
    (action,) = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, obs)
    assert action.tolist() == policy.act(obs).tolist()
    with pytest.raises(ValueError, match="not a camera policy"):
        HairpinPilot(tmp_path / "p.onnx")


def test_a_mixture_is_squashed_into_its_bounds(tmp_path):
    observes, acts = spaces.Dict(obs=spaces.Box(-1, 1, (3,))), spaces.Box(2, 5, (2,))
    settings = NetworkSettings(distribution="mixture", heads=())
    policy = saved(tmp_path / "policy", observes, acts, settings)
    session = onnxruntime.InferenceSession(graph.onnx_bytes(policy, {}))
    obs = {"obs": np.random.default_rng(0).standard_normal((50, 3), np.float32)}
    np.testing.assert_allclose(session.run(None, obs)[0], policy.act(obs), rtol=0, atol=1e-5)


def test_a_residual_on_waypoints_is_exported_with_its_controller(tmp_path):
    changes = {"sim.sensor": "vector", "network.waypoints.count": 4, "network.delta": {}}
    config = load_config("race", changes | {"maps.generated": 1})
    with hairpin.make_simulator(
        "race", worlds=7, overrides={"maps.generated": 1}, sensor="vector"
    ) as sim:
        described = config.network, None, config.model_dump(mode="json")
        policy = saved(tmp_path / "policy", sim.observation_space, sim.action_space, *described)
        session = onnxruntime.InferenceSession(
            export(tmp_path / "policy", tmp_path / "p.onnx").onnx
        )
        step = sim.reset()
        for _ in range(20):
            step = sim.step(np.tile([0.1, 1], (7, 1)))
        expected = policy.act(step.obs)
        np.testing.assert_allclose(session.run(None, step.obs)[0], expected, rtol=0, atol=1e-5)
    assert 0 < np.abs(expected[:, 0]).min() < 1
    assert np.ptp(expected[:, 0]) > 0.01


def test_a_policy_from_carla_is_checked_in_hairpins_own_towns(exported):
    policy = hairpin.load_policy(exported[1].onnx.parents[1] / "policy")
    policy.setup = load_config("town", {"env.id": "carla://127.0.0.1:1/x"}).model_dump(mode="json")
    with exporting._make_simulator(exporting._find_config(policy, None, False)) as sim:
        assert (type(sim), sim.settings.task, sim.scenes[0].log) == (Simulator, "traffic", None)


def test_a_remote_simulator_is_no_reason_to_trust_a_checkpoints_code(exported, tmp_path):
    policy = hairpin.load_policy(exported[1].onnx.parents[1] / "policy")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = f"donkey://127.0.0.1:{silent.getsockname()[1]}/waveshare"
        own = {"env.id": env, "sim.race.rewards.custom": {"theirs:term": 1.0}}
        policy.setup = load_config("donkey", EVERYTHING | own).model_dump(mode="json")
        save_checkpoint(tmp_path / "policy", policy, 0)
        with pytest.raises(hairpin.InputError, match="--trust-code"):
            export(tmp_path / "policy", tmp_path / "p.onnx")
        with pytest.raises(hairpin.InputError, match="--trust-code"):
            hairpin.evaluate(tmp_path / "policy", env=env)


def test_a_graph_that_disagrees_is_not_written_and_an_edited_part_is_kept(
    exported, tmp_path, monkeypatch
):
    result = exported[1]
    monkeypatch.setattr(graph, "onnx_bytes", lambda *_: result.onnx.read_bytes())
    source, part = result.onnx.parents[1] / "policy", tmp_path / result.part.name
    part.write_text("mine")
    assert "was kept" in export(source, tmp_path / "same.onnx").notes[0]
    assert part.read_text() == "mine"

    other = hairpin.load_policy(source)
    other.network.actor[-1].bias.data += 0.01
    save_checkpoint(tmp_path / "other", other, 0)
    with pytest.raises(hairpin.HairpinError, match="nothing was written"):
        export(tmp_path / "other", tmp_path / "other.onnx")
    assert not (tmp_path / "other.onnx").exists()


def test_only_an_earlier_export_is_replaced(exported, tmp_path, monkeypatch):
    earlier, source = exported[1].onnx.read_bytes(), exported[1].onnx.parents[1] / "policy"
    monkeypatch.setattr(graph, "onnx_bytes", lambda *_: earlier)
    model, target = onnx.load_from_string(earlier), tmp_path / "pilot.onnx"
    model.doc_string = " " * 2**20  # its mark is then far from its start
    target.write_bytes(model.SerializeToString())
    export(source, target)
    assert target.read_bytes() == earlier

    model.ClearField("metadata_props")
    target.write_bytes(foreign := model.SerializeToString())
    with pytest.raises(hairpin.InputError, match="would be lost"):
        export(source, target)
    assert target.read_bytes() == foreign


def test_own_code_needs_trust_and_leaves_no_path_or_secret_in_the_files(tmp_path):
    code = tmp_path / "private_folder" / "mine.py"
    code.parent.mkdir()
    code.write_text(
        "import torch\n"
        "class Mine(torch.nn.Module):\n"
        "    def __init__(self, space, data): super().__init__()\n"
        "    def forward(self, obs): return obs['camera'].float().mean((1, 2)) / 255\n"
    )
    env = {"env.id": "CartPole-v1", "env.kwargs.api_token": "hunter2hunter2"}
    setup = load_config("gym", env).model_dump(mode="json")
    settings = NetworkSettings(encoder=f"{code}:Mine", encoder_kwargs={"data": str(code.parent)})
    frames, acts = spaces.Box(0, 255, (120, 160, 3), np.uint8), spaces.Box(-1, 1, (2,))
    saved(tmp_path / "policy", spaces.Dict(camera=frames), acts, settings, setup=setup)
    with pytest.raises(hairpin.InputError, match="--trust-code"):
        export(tmp_path / "policy", tmp_path / "p.onnx")
    result = export(tmp_path / "policy", tmp_path / "p.onnx", trust_code=True)
    written = result.onnx.read_bytes() + result.part.read_bytes()
    for hint in ("hunter2", "private_folder", "mine.py", "site-packages", tmp_path.name):
        assert hint.encode() not in written


def test_a_run_that_is_given_as_the_setup_has_its_code_imported_only_if_trusted(
    exported, tmp_path, monkeypatch
):
    monkeypatch.setattr(graph, "onnx_bytes", lambda *_: exported[1].onnx.read_bytes())
    code, sprung = tmp_path / "terms.py", tmp_path / "imported"
    code.write_text(f"open({str(sprung)!r}, 'w').close()\ndef term(x): return x['distance']")
    theirs = load_config("donkey", EVERYTHING | {"sim.race.rewards.custom": {f"{code}:term": 1.0}})
    (tmp_path / "config.toml").write_text(config_text(theirs), encoding="utf-8")
    arguments = exported[1].onnx.parents[1] / "policy", tmp_path / "p.onnx"
    with pytest.raises(hairpin.InputError, match="--trust-code"):
        export(*arguments, setup=tmp_path)
    assert not sprung.exists()
    assert export(*arguments, setup=tmp_path, trust_code=True).checked == 120
    assert sprung.exists()


def test_what_cannot_be_exported_is_refused_before_any_work(exported, tmp_path, monkeypatch):
    source = exported[1].onnx.parents[1] / "policy"
    for policy, target, options, message in [
        ("builtin:random", tmp_path / "p.onnx", {}, "only a network"),
        (source, source, {}, "would be lost"),
        (source, tmp_path, {}, "would be lost|is a folder"),
        (source, tmp_path / "p.onnx", {"setup": "race"}, "observes 'camera'|acts in"),
    ]:
        with pytest.raises(hairpin.InputError, match=message):
            export(policy, target, **options)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(hairpin.InputError, match='pip install "onnx>='):
        export(source, tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())
