"""What is peculiar to evaluating on logged scenes."""

from collections.abc import Iterable

from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.traffic import TrafficSettings, VarietySettings
from hairpin.maps.scene import Scene
from hairpin.sim.traffic.logs import (
    ARRIVED,
    CONTROL_MODES,
    build_logged_agents,
    build_poses,
    is_controlled,
)


def starts_as_logged(scenes: Iterable[Scene], sim: SimSettings) -> bool:
    """Whether every agent of every episode has a human to be compared with."""
    traffic = sim.traffic
    spawns = traffic.start != "log" or traffic.variety.spawned_share > 0
    return sim.task == "traffic" and not spawns and all(scene.log for scene in scenes)


def repeats_exactly(scenes: Iterable[Scene], sim: SimSettings) -> bool:
    """Whether the simulator draws nothing, so that every seed gives a scene the same episode."""
    traffic = sim.traffic
    ranges = traffic.custom_rewards or any(low < high for _, (low, high) in traffic.rewards)
    if (ranges and traffic.conditioning is None) or traffic.at_goal == "new_goal":
        return False
    return traffic.variety == VarietySettings() and all(
        starts_as_logged([scene], sim) and all(each.states is not None for each in scene.signals)
        for scene in scenes
    )


def recorder_problem(scene: Scene, traffic: TrafficSettings) -> str | None:
    """Why the recording car cannot be tested. One that starts at its goal would always succeed."""
    if (log := scene.log) is None:
        return None
    if log.recorder is None:
        return "no recording car"
    role, control = build_logged_agents(scene)[log.recorder], CONTROL_MODES.index("recorder")
    start = build_poses(scene, log)[log.recorder, traffic.start_step :][:1]
    if any(is_controlled(role, frame, control) for frame in start):
        return None
    return (
        f"a recording car that is absent at the start, or within {ARRIVED:g} m of its goal "
        "or about to be"
    )


def for_humans(sim: SimSettings, to_the_end: bool) -> SimSettings:
    """The settings for `builtin:log`, which `to_the_end` leaves neither at a goal nor a contact."""
    stays = {"at_goal": "continue", "on_collision": "ignore", "on_offroad": "ignore"}
    changes = {"discrete": None, **(stays if to_the_end else {})}
    return sim.model_copy(update={"traffic": sim.traffic.model_copy(update=changes)})
