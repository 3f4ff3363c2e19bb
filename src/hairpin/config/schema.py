"""The one tree of settings that describes a run."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from hairpin.config.algorithms import (
    AlphaZeroSettings,
    ImitationSettings,
    PPOSettings,
    ResidualSettings,
    SearchSettings,
)
from hairpin.config.base import Settings, overlay, validate
from hairpin.config.env import EnvSettings, RemoteSettings, is_address, parse_addresses
from hairpin.config.evaluation import EvaluationSettings, WosacSettings
from hairpin.config.jobs import BackgroundSettings, Job, Schedule
from hairpin.config.maps import MapSettings, VariantName
from hairpin.config.network import Convention, DeviceName, NetworkSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.trust import named_code
from hairpin.config.video import VideoSettings
from hairpin.errors import InputError

_VALIDATION_LAYOUT = 1  # all checkpoints are tried on one road, which is not that of `hairpin eval`


class TrainingSettings(Settings):
    """Ways in which the worlds that are learned from differ from those that are measured in."""

    sim: dict[str, JsonValue] = Field(default_factory=dict)
    """Values that take the place of those under `sim`, such as shorter episodes."""
    variants: tuple[VariantName, ...] = ()
    """Each doubles the maps: `mirrored`, or `reversed` in direction and time."""
    pool: int = Field(512, ge=1)
    """The most maps held in memory. With more than this, they take turns."""
    resample_steps: int = Field(4000, ge=1)
    """Steps of each world between one pool of maps and the next."""


class CheckpointSettings(Settings):
    count: int = Field(5, ge=1, le=10_000)
    """Checkpoints spread evenly over the run, the last at its end."""
    every_steps: int | None = Field(None, ge=1)
    """A checkpoint each time this many steps have passed, in place of `count`."""
    fresh_layout: bool = False
    """Train on one map at a time, and go on to another each time `every_steps` have passed."""
    state_seconds: float = Field(10.0, ge=0)
    """The state that `hairpin resume` needs is saved at checkpoints, and at least this often."""

    @model_validator(mode="after")
    def _has_an_interval(self) -> Self:
        if self.fresh_layout and self.every_steps is None:
            raise ValueError("fresh_layout needs every_steps")
        return self

    @property
    def layout_steps(self) -> int | None:
        return self.every_steps if self.fresh_layout else None


class ValidationSettings(Settings):
    screen: int = Field(64, ge=1, le=4096)
    """Episodes on which a checkpoint is first tried. Under `minutes`, only some are."""
    episodes: int = Field(256, ge=1, le=10**6)
    """The most episodes, the screen included, on which close finalists are compared."""
    finalists: int = Field(2, ge=1, le=1000)
    """The last checkpoint, and the best-screened others."""
    conditioning: str | None = None
    """For traffic, in place of `sim.traffic.conditioning`."""
    sim: dict[str, JsonValue] = Field(default_factory=dict)
    """Values that take the place of those under `sim`, such as varied starts in logged scenes."""


class FinalTestSettings(Settings):
    """The test of the best checkpoint with which a run ends."""

    scene: str | None = None
    """A Donkey scene, or a remote simulator's, in place of the test maps."""
    episodes: int | None = Field(None, ge=1, le=10**6)
    """By default 20 on a `scene`, and else `evaluation.episodes`: without `require`, no more than
    `validation.episodes`, or than 64 races."""
    require: tuple[str, ...] = ()
    """Rules such as `success>=0.8`. The exit status is 3 unless whole intervals meet them."""


class TrackerSettings(Settings):
    tensorboard: bool = True
    """Whether to write TensorBoard files into the run folder."""
    wandb: str = ""
    """The Weights & Biases project to log to, if any. Needs the `wandb` extra."""
    report: bool = True
    """Whether training ends with a test, a video, the report page and any closing figures."""


class Config(Settings):
    algorithm: Literal["ppo", "imitate", "residual", "alphazero"] = "ppo"
    """How the policy learns. Each has a section of its name."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed decides the initial weights and every episode of training, but no map."""
    minutes: float | None = Field(None, gt=0, le=10**6)
    """Time for training and validation together."""
    steps: int | None = Field(None, ge=1, le=10**15)
    """Agent steps to train for, in place of `minutes`."""
    threads: int | None = Field(None, ge=1, le=1024)
    """The simulator and the learner take turns on this many threads. By default there is one
    for each core, up to 8."""
    workers: int = Field(1, ge=1, le=1024)
    """Processes that share PPO's worlds and maps, each with its own `threads`."""
    device: DeviceName = "cpu"
    """The network runs on this device. `auto` takes a GPU if there is one."""
    warm_start: str | None = None
    """A run, checkpoint or SB3 zip to take the network and its weights from (`--from`)."""
    convention: Convention | None = None
    """Which way an SB3 zip steers. By default `donkey` in Donkey setups, and else `hairpin`."""
    maps: MapSettings = MapSettings()
    env: EnvSettings = EnvSettings()
    remote: RemoteSettings = RemoteSettings()
    sim: SimSettings = SimSettings()
    network: NetworkSettings = NetworkSettings()
    ppo: PPOSettings = PPOSettings()
    imitate: ImitationSettings = ImitationSettings()
    residual: ResidualSettings = ResidualSettings()
    alphazero: AlphaZeroSettings = AlphaZeroSettings()
    search: SearchSettings = SearchSettings()
    training: TrainingSettings = TrainingSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    validation: ValidationSettings = ValidationSettings()
    test: FinalTestSettings = FinalTestSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    wosac: WosacSettings = WosacSettings()
    video: VideoSettings = VideoSettings()
    schedule: Schedule = Field(default_factory=dict)
    """Evaluations to run during training: a table for each job."""
    background: BackgroundSettings = BackgroundSettings()
    trackers: TrackerSettings = TrackerSettings()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.minutes is None) == (self.steps is None):
            raise ValueError("Give either minutes or steps, and not both")
        if self.env.id and (self.maps.train or self.maps.validation or self.maps.test):
            raise ValueError(f"Maps are for Hairpin's simulator, and {self.env.id} takes none")
        if self.env.kwargs and not self.is_gym:
            raise ValueError("env.kwargs are for a Gymnasium environment, and --env names none")
        if self.is_remote:
            parse_addresses(self.env.id or "")
        if self.imitate.data and self.algorithm != "imitate":
            raise ValueError("--data is for `hairpin train imitate`")
        self.for_training()
        self.for_validation()
        return self

    @property
    def is_remote(self) -> bool:
        """Another program does the moving, on a map of its own, under the `sim` settings."""
        return is_address(self.env.id)

    @property
    def is_gym(self) -> bool:
        """There are no maps, and the `sim` settings do not apply."""
        return bool(self.env.id) and not self.is_remote

    def for_training(self) -> Self:
        return self._with_sim("training.sim", self.training.sim)

    def for_validation(self) -> Self:
        name = self.validation.conditioning or self.sim.traffic.conditioning
        changes = overlay({"traffic": {"conditioning": name}}, self.validation.sim)
        config = self._with_sim("validation.sim", changes)
        if self.checkpoint.fresh_layout and self.remote.layout is None:
            remote = self.remote.model_copy(update={"layout": _VALIDATION_LAYOUT})
            return config.model_copy(update={"remote": remote})
        return config

    def _with_sim(self, key: str, changes: dict[str, Any]) -> Self:
        try:
            sim = validate(SimSettings, overlay(self.sim.model_dump(mode="json"), changes))
        except InputError as error:
            raise ValueError(f"Under {key}: {str(error).rstrip('.')}") from error
        return self.model_copy(update={"sim": sim})

    @property
    def world(self) -> dict[str, Any]:
        """The sections that decide where an episode's seed and actions lead, as JSON."""
        return self.model_dump(mode="json", include={"maps", "env", "sim"})

    @property
    def jobs(self) -> dict[str, Job]:
        """Those of the schedule that will be run."""
        is_on = self.background.mode != "off" and not self.is_remote
        return {name: job for name, job in self.schedule.items() if is_on and job.enabled}

    @property
    def imported_code(self) -> list[str]:
        """Users' code that the environment needs."""
        return named_code(self.model_dump(mode="json", include={"env" if self.is_gym else "sim"}))
