"""How many agents a scene has for the policy, known without building the rest of its tables."""

from collections.abc import Sequence

import numpy as np

from hairpin.arrays import Ints
from hairpin.config.sim.traffic import TrafficSettings
from hairpin.maps.collection import Entry, entries_of
from hairpin.maps.scene import Scene
from hairpin.sim.compiled import compiled
from hairpin.sim.jit import Records, kernel
from hairpin.sim.traffic.logs import poses, roles
from hairpin.sim.traffic.starts import CONTROL_MODES, is_controlled

_UNLOGGED = -1


def most_controlled(scenes: Sequence[Scene], settings: TrafficSettings) -> int:
    """Logged agents in the busiest scene, at the busiest step at which an episode can start."""
    return max(0, *(int(_census(entry, settings)[0]) for entry in entries_of(scenes)))


def has_someone_to_control(entry: Entry, settings: TrafficSettings) -> bool:
    """Where agents are spawned, it is enough that there is a lane to drive on."""
    logged, has_lanes = _census(entry, settings)
    return bool(has_lanes if logged == _UNLOGGED or settings.start != "log" else logged)


def _census(entry: Entry, settings: TrafficSettings) -> Ints:
    first, last = settings.start_step, settings.start_step + settings.variety.latest_start

    def count(scene: Scene) -> list[Ints]:
        logged, log = _UNLOGGED, scene.log
        if log is not None and len(log.ids):
            starts = poses(scene, log)[:, : max(log.valid.shape[1] - 1, 1)][:, first : last + 1]
            logged = _busiest(roles(scene), starts.copy(), CONTROL_MODES.index(settings.control))
        return [np.array([logged, scene.length > 0], np.int64)]

    return compiled(entry, f"census {settings.control} {first} {last}", count, [np.int64])[0]


@kernel
def _busiest(cast: Records, frames: Records, control: int) -> int:
    most = 0
    for step in range(frames.shape[1]):
        count = 0
        for index in range(len(cast)):
            count += is_controlled(cast[index], frames[index, step], control)
        most = max(most, count)
    return most
