"""Everything that decides what the simulator does."""

from typing import Any, Literal

from pydantic import Field, model_validator

from hairpin.config.base import Settings
from hairpin.config.sim.car import CarSettings
from hairpin.config.sim.race import RaceSettings
from hairpin.config.sim.sensors import (
    BirdviewSettings,
    CameraSettings,
    LidarSettings,
    PointsSettings,
    SensorName,
    VectorSettings,
)
from hairpin.config.sim.traffic import TICK_SECONDS, TrafficSettings


class SimSettings(Settings):
    task: Literal["race", "traffic"] = "race"
    """Which of the two sections of those names applies."""
    sensor: SensorName = "camera"
    """What agents observe. All but `vector` come with the agent's own `state`."""
    action_repeat: int = Field(1, ge=1, le=100)
    """Ticks for which each action is held. Also known by gym-donkeycar's name, `frame_skip`."""
    car: CarSettings = CarSettings()
    race: RaceSettings = RaceSettings()
    traffic: TrafficSettings = TrafficSettings()
    camera: CameraSettings = CameraSettings()
    vector: VectorSettings = VectorSettings()
    lidar: LidarSettings = LidarSettings()
    points: PointsSettings = PointsSettings()
    birdview: BirdviewSettings = BirdviewSettings()

    @model_validator(mode="before")
    @classmethod
    def _takes_frame_skip(cls, given: Any) -> Any:
        """An alias would clash with the `action_repeat` of the config that it overrides."""
        if isinstance(given, dict) and "frame_skip" in given:
            given = dict(given)
            given["action_repeat"] = given.pop("frame_skip")
        return given

    @property
    def step_seconds(self) -> float:
        tick_rate = self.race.tick_rate if self.task == "race" else 1 / TICK_SECONDS
        return self.action_repeat / tick_rate
