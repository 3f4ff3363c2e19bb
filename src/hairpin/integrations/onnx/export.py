"""Exporting a policy: the graph, its check, and the part for a car."""

from contextlib import closing
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from hairpin.config.env import EnvSettings
from hairpin.config.loading import apply_overrides, load_config
from hairpin.config.network import Convention
from hairpin.config.schema import Config
from hairpin.config.suites import load_suite
from hairpin.errors import InputError
from hairpin.evaluation.request import Request
from hairpin.evaluation.scenes import scenes_to_test
from hairpin.extras import require_extra
from hairpin.files import write_atomically
from hairpin.integrations.sb3.policy import SB3Policy, convention_of
from hairpin.loading.policies import load_policy
from hairpin.policy.neural import HISTORY, NetworkPolicy
from hairpin.runs.outputs import check_output
from hairpin.sim.simulator import Simulator

if TYPE_CHECKING:
    from hairpin.integrations.onnx.parity import Parity

PART = "hairpin_pilot.py"
_WORLDS, _STEPS = 3, 40  # of the check
_FRAME = (120, 160, 3)


@dataclass(frozen=True)
class Export:
    onnx: Path
    part: Path | None
    inputs: dict[str, tuple[int, ...]]
    """Shapes for one agent."""
    checked: int
    """Decisions that were compared."""
    largest_difference: float
    notes: tuple[str, ...]


def export(
    source: str | Path,
    onnx: str | Path,
    *,
    setup: str | Path | None = None,
    convention: Convention | None = None,
    trust_code: bool = False,
) -> Export:
    """Nothing is written unless onnxruntime agrees with the policy."""
    require_extra("onnx", "Exporting")
    from hairpin.integrations.onnx.graph import graph_inputs, onnx_bytes
    from hairpin.integrations.onnx.parity import Parity

    path = Path(onnx).expanduser()
    policy = load_policy(source, trust_code=trust_code, convention=convention)
    if not isinstance(policy, NetworkPolicy):
        raise InputError(f"{source} is a script, and only a network can be exported.")
    check_output(path, "export")
    config = _simulated(policy, setup, trust_code)
    if isinstance(policy, SB3Policy) and config:
        policy = policy.by_default(convention_of(config))

    with closing(_simulator(config or load_config("donkey"))) as sim:
        if config:
            policy.bind(sim)
        inputs = graph_inputs(policy)
        facts = _facts(policy, inputs, config)
        graph = onnx_bytes(policy, facts)
        parity = Parity(policy, graph, sim.num_agents)
        notes = _compare(parity, sim, fits=config is not None)
    checked, difference = parity.judge()

    write_atomically(path, graph)
    part, more = _write_part(path.with_name(PART), facts)
    shapes = {key: box.shape for key, box in inputs.items()}
    return Export(path, part, shapes, checked, difference, (*notes, *more))


def _simulated(policy: NetworkPolicy, setup: str | Path | None, trust_code: bool) -> Config | None:
    """Its world on generated maps, unless that is not Hairpin's. No other is started or called."""
    if setup is None and policy.setup is None:
        return None
    own = (
        load_config(setup, trust_code=trust_code)
        if setup
        else apply_overrides(policy.setup or {}, {})
    )
    if own.is_gym:
        return None
    generated = {"maps.test": (), "maps.routes": None}
    request = Request.of(
        load_suite("unseen"), setup=setup, overrides=generated, trust_code=trust_code
    )
    config = request.config_for(policy)
    changes = {"env": EnvSettings(), "convention": convention_of(config)}
    return config.model_copy(update=changes)


def _simulator(config: Config) -> Simulator:
    few = config.evaluation.model_copy(update={"episodes": _WORLDS})
    scenes = scenes_to_test(config.model_copy(update={"evaluation": few}))
    return Simulator(scenes, config.sim, worlds=_WORLDS, threads=1)


def _compare(parity: "Parity", sim: Simulator, fits: bool) -> list[str]:
    """A policy that `fits` drives. Any other gets the simulator's frames, and else noise."""
    step, rng = sim.reset(), np.random.default_rng(0)
    boxes = parity.policy.observation_space
    for _ in range(_STEPS):
        if fits:
            step = sim.step(parity.act(step.obs, step.active))
            continue
        obs = {}
        for key, box in boxes.items():
            shape = (sim.num_agents, *(box.shape or ()))
            noise = (
                rng.integers(256, size=shape) if box.dtype == np.uint8 else rng.normal(size=shape)
            )
            obs[key] = (step.obs["camera"] if box.shape == _FRAME else noise).astype(box.dtype)
        parity.act(obs)
        step = sim.step(rng.uniform((-1, 0.5), 1, (sim.num_agents, 2)))
    made_up = [f"'{key}'" for key, box in boxes.items() if box.shape != _FRAME and not fits]
    return [f"The check used random numbers for {', '.join(made_up)}."] if made_up else []


def _facts(
    policy: NetworkPolicy, inputs: dict[str, spaces.Box], config: Config | None
) -> dict[str, Any]:
    """What the part needs to know. It can drive a policy only if that has an `image`."""
    is_racing = config is not None and config.sim.task == "race"
    supplied = {"memory", *[HISTORY] * bool(policy.history_size), *["state"] * is_racing}
    others = [key for key in inputs if key not in supplied]
    drives = isinstance(policy.action_space, spaces.Box) and policy.action_space.shape == (2,)
    sees = len(others) == 1 and inputs[others[0]].dtype == np.uint8
    if isinstance(policy, SB3Policy):
        is_ours = policy.convention is not None
    else:
        own = apply_overrides(policy.setup, {}) if policy.setup else None
        is_ours = not (own and own.is_gym) or str(own.env.id).startswith("hairpin/")
    return {
        "image": others[0] if drives and sees and inputs[others[0]].shape[2:] == (3,) else None,
        "positive_steering": "left" if is_ours else "unknown",
        "action_repeat": config.sim.action_repeat if config else 1,
        "top_speed": config.sim.car.top_speed if config else None,
    }


def _write_part(path: Path, facts: dict[str, Any]) -> tuple[Path | None, list[str]]:
    if not facts["image"]:
        return None, ["There is no donkeycar part: that is for steering and throttle by a camera."]
    notes, code = [], resources.files("hairpin.integrations.onnx").joinpath(PART).read_bytes()
    if not path.exists():
        write_atomically(path, code)
    elif not path.is_file() or path.read_bytes() != code:
        notes.append(f"{path} has been changed, and was kept. Delete it to get the present one.")
    if facts["positive_steering"] == "unknown":
        notes.append(
            "The part passes steering on unchanged, which is right for a policy that was trained "
            "with gym-donkeycar. For a zip that was not, export with --convention hairpin."
        )
    return path, notes
