"""Exporting a policy: the graph, its check, and the part for a car."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from hairpin.arrays import Array
from hairpin.config.loading import apply_overrides, load_config
from hairpin.config.schema import Config
from hairpin.config.trust import untrusted_code
from hairpin.errors import InputError
from hairpin.extras import require_extra
from hairpin.files import write_atomically
from hairpin.maps.routes import routes_through
from hairpin.maps.sets import unseen_maps
from hairpin.policy.base import Policy
from hairpin.policy.neural import HISTORY, NetworkPolicy
from hairpin.runs.outputs import check_output
from hairpin.sim.simulator import Simulator
from hairpin.sim.step import Observation

PART = "hairpin_pilot.py"
# A part that an earlier version wrote is replaced, unless its owner has edited it.
_EARLIER_PARTS = {"905d28547e5780d3b363ef7ca1cc9418c869008f74863a25b555483b955a1d3c"}
_WORLDS, _STEPS = 3, 40  # of the check
_FRAME = (120, 160, 3)


@dataclass(frozen=True)
class Export:
    onnx: Path
    part: Path | None
    inputs: dict[str, tuple[int, ...]]
    """These are the shapes for one agent."""
    checked: int
    """Counts the decisions that were compared."""
    largest_difference: float
    notes: tuple[str, ...]


def export(
    policy: Policy, onnx: str | Path, *, setup: str | Path | None = None, trust_code: bool = False
) -> Export:
    """Nothing is written unless onnxruntime agrees with the policy."""
    require_extra("onnx", "Exporting")
    from hairpin.integrations.onnx.graph import check_parity, graph_inputs, onnx_bytes

    path = Path(onnx).expanduser()
    if config := _find_config(policy, setup, trust_code):
        policy, _ = policy.adapt_to(config)
    if not isinstance(policy, NetworkPolicy):
        raise InputError(f"Of policies, only a network can be exported, and not {policy.name}.")
    if not setup:
        policy.check_complete()
    check_output(path, "export")
    with _make_simulator(config or load_config("donkey")) as sim:
        if config:
            policy.bind(sim)
        inputs = graph_inputs(policy)
        facts = _describe(policy, inputs, config)
        graph = onnx_bytes(policy, facts)
        checked, difference = check_parity(policy, graph, _drive(policy, sim, bool(config)))

    write_atomically(path, graph)
    part, notes = _write_part(path.with_name(PART), facts)
    boxes = policy.observation_space.items()
    if not config and (made_up := [f"'{key}'" for key, box in boxes if box.shape != _FRAME]):
        notes.insert(0, f"The check used random numbers for {', '.join(made_up)}.")
    shapes = {key: box.shape for key, box in inputs.items()}
    return Export(path, part, shapes, checked, difference, tuple(notes))


def _find_config(policy: Policy, setup: str | Path | None, trust_code: bool) -> Config | None:
    """Return the config to check it under, unless its world is not Hairpin's or is unknown."""
    if setup:
        config = load_config(setup, trust_code=trust_code)
    elif policy.setup:
        config = apply_overrides(policy.setup, {})
    else:
        return None
    if not config.env.capabilities.has_maps:
        return None
    if config.imported_code and not (setup or trust_code):
        raise untrusted_code(policy.name, config.imported_code[0])
    return config


def _make_simulator(config: Config) -> Simulator:
    """It is Hairpin's own on generated maps, so that no file is needed and no host contacted."""
    maps = config.maps.model_copy(update={"train": (), "test": (), "routes": None})
    scenes = unseen_maps(maps, _WORLDS)
    if config.sim.traffic.start == "route":
        scenes = routes_through(scenes, maps, _WORLDS)
    return Simulator(scenes, config.sim, worlds=_WORLDS, threads=1)


def _drive(
    policy: NetworkPolicy, sim: Simulator, fits: bool
) -> Iterator[tuple[Observation, Array, Array]]:
    """A policy that `fits` drives. Any other gets the simulator's frames, and else noise."""
    step, rng = sim.reset(), np.random.default_rng(0)

    def make_up(box: spaces.Space[Any]) -> Array:
        shape = (sim.num_agents, *(box.shape or ()))
        noise = rng.integers(256, size=shape) if box.dtype == np.uint8 else rng.normal(size=shape)
        return (step.obs["camera"] if box.shape == _FRAME else noise).astype(box.dtype)

    for count in range(_STEPS):
        obs = step.obs if fits else {key: make_up(x) for key, x in policy.observation_space.items()}
        actions = policy.act(obs, np.full(sim.num_agents, count == 0))
        yield obs, actions, step.active
        step = sim.step(actions if fits else rng.uniform((-1, 0.5), 1, (sim.num_agents, 2)))


def _describe(
    policy: NetworkPolicy, inputs: dict[str, spaces.Box], config: Config | None
) -> dict[str, Any]:
    """Say what the part needs to know. It can drive a policy only if that has an `image`."""
    is_racing = config is not None and config.sim.task == "race"
    supplied = {"memory", *[HISTORY] * bool(policy.history_size), *["state"] * is_racing}
    others = [key for key in inputs if key not in supplied]
    drives = isinstance(policy.action_space, spaces.Box) and policy.action_space.shape == (2,)
    sees = len(others) == 1 and inputs[others[0]].dtype == np.uint8
    is_ours = not policy.is_imported or policy.convention is not None
    if policy.setup and not (env := apply_overrides(policy.setup, {}).env).capabilities.has_maps:
        is_ours = str(env.id).startswith("hairpin/")
    return {
        "image": others[0] if drives and sees and inputs[others[0]].shape[2:] == (3,) else None,
        "positive_steering": "left" if is_ours else "unknown",
        "action_repeat": config.sim.action_repeat if config else 1,
        "tick_rate": config.sim.race.tick_rate if config else None,
        "top_speed": config.sim.car.top_speed if config else None,
        "view": policy.view and policy.view.model_dump(),
        "weights_sha256": policy.weights_sha256(),
    }


def _write_part(path: Path, facts: dict[str, Any]) -> tuple[Path | None, list[str]]:
    if not facts["image"]:
        return None, ["There is no donkeycar part: that is for steering and throttle by a camera."]
    notes, code = [], resources.files("hairpin.integrations.onnx").joinpath(PART).read_bytes()
    held = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    if not path.exists() or hashlib.sha256(held).hexdigest() in _EARLIER_PARTS:
        write_atomically(path, code)
    elif held != code.replace(b"\r\n", b"\n"):
        notes.append(f"{path} has been changed, and was kept. Delete it to get the present one.")
    if facts["positive_steering"] == "unknown":
        notes.append(
            "The part passes steering on unchanged, which is right for a policy that was trained "
            "with gym-donkeycar. For a zip that was not, export with --convention hairpin."
        )
    return path, notes
