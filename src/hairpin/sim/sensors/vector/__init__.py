"""Each task's compact observation, which starts with what an agent knows of itself."""

from typing import cast

from hairpin.config.sim.simulator import SimSettings
from hairpin.sim.race.task import Race
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.sensors.vector.race import RacerState, RaceVector
from hairpin.sim.sensors.vector.traffic import OwnState, TrafficVector
from hairpin.sim.task import Task
from hairpin.sim.traffic.task import Traffic


def make_sensor(task: Task, settings: SimSettings, policy_frames: bool) -> Sensor:
    if isinstance(task, Race):
        return RaceVector(task)
    return TrafficVector(cast(Traffic, task), settings.vector.conflicts)


def make_state_sensor(task: Task) -> Sensor:
    """Make the sensor of an agent's own state, to go with one that only looks outwards."""
    return RacerState(task) if isinstance(task, Race) else OwnState(cast(Traffic, task))
