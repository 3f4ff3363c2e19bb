"""The one tree of settings that describes a run."""

from typing import Annotated, Any, Literal, Self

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
from hairpin.config.maps import MOST_GENERATED, GeneratorName, MapSettings, VariantName
from hairpin.config.network import Convention, DeviceName, NetworkSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.teacher import CloneSettings, TeacherSettings
from hairpin.config.trust import named_code
from hairpin.config.video import VideoSettings
from hairpin.errors import InputError

_VALIDATION_LAYOUT = 1  # all checkpoints are tried on one road, which is not that of `hairpin eval`


class TrainingSettings(Settings):
    """These settings make the worlds of training differ from those of evaluation."""

    sim: dict[str, JsonValue] = Field(default_factory=dict)
    """These values replace those under `sim` in training, as for shorter episodes."""
    variants: tuple[VariantName, ...] = ()
    """Each variant doubles the maps: `mirrored`, or `reversed` in direction and time."""
    generated: dict[GeneratorName, Annotated[int, Field(ge=0, le=MOST_GENERATED)]] = Field(
        default_factory=dict
    )
    """PPO also trains on this many maps from each of these generators, whatever its own are."""
    generated_share: float = Field(0.5, gt=0, lt=1)
    """This share of the episodes is on the maps that `generated` adds."""
    priority: float = Field(0.0, ge=0, le=1)
    """This share of the episodes goes to maps on which the policy succeeds only at times."""
    scenarios: tuple[str, ...] = ()
    """Scenarios, or failures from `hairpin stress`, to mix into training (`--failures`)."""
    scenario_share: float = Field(0.3, gt=0, le=0.9)
    """About this share of the steps is in scenarios, where they are mixed with other maps."""
    pool: int = Field(512, ge=1)
    """At most this many maps are held in memory. If there are more, they take turns."""
    resample_steps: int = Field(4000, ge=1)
    """Each world takes this many steps between one pool of maps and the next."""


class CheckpointSettings(Settings):
    count: int = Field(5, ge=1, le=10_000)
    """This many checkpoints are spread evenly over the run, the last at its end."""
    every_steps: int | None = Field(None, ge=1)
    """Save a checkpoint each time this many steps have passed, in place of `count`."""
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
    """A checkpoint is first tried on this many episodes. Under `minutes`, not all are tried."""
    episodes: int = Field(256, ge=1, le=10**6)
    """Close finalists are compared on at most this many episodes, the screen included."""
    finalists: int = Field(2, ge=1, le=1000)
    """This many checkpoints are compared at the end: the last, and the best-screened others."""
    conditioning: str | None = None
    """In validation, this replaces `sim.traffic.conditioning`."""
    sim: dict[str, JsonValue] = Field(default_factory=dict)
    """These values replace those under `sim` in validation, as for varied starts."""


class FinalTestSettings(Settings):
    """A run ends with this test of its best checkpoint."""

    scene: str | None = None
    """Test on this Donkey scene, or this remote simulator's, in place of the test maps."""
    episodes: int | None = Field(None, ge=1, le=10**6)
    """The default is 20 on a `scene`, and else `evaluation.episodes`: without `require`, no more
    than `validation.episodes`, or than 64 races. Each named or held-out map still gets one."""
    require: tuple[str, ...] = ()
    """The exit status is 3 unless whole intervals meet these rules, such as `success>=0.8`."""


class TrackerSettings(Settings):
    tensorboard: bool = True
    """Write TensorBoard files into the run folder."""
    wandb: str = ""
    """Log to this Weights & Biases project. That needs the `wandb` extra."""
    report: bool = True
    """End training with a test, a video, the report page and any final metrics."""


class Config(Settings):
    algorithm: Literal["ppo", "imitate", "residual", "alphazero"] = "ppo"
    """The policy learns by this algorithm. Each has a section of its name."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed decides the initial weights and every episode of training, but no map."""
    minutes: float | None = Field(None, gt=0, le=10**6)
    """Training and validation together take this many minutes."""
    steps: int | None = Field(None, ge=1, le=10**15)
    """Train for this many agent steps, in place of `minutes`."""
    threads: int | None = Field(None, ge=1, le=1024)
    """The simulator and the learner share this many threads. By default there is one for each
    core that the process may use, up to 8."""
    workers: int = Field(1, ge=1, le=1024)
    """This many processes share PPO's worlds and maps, each with its own `threads`."""
    device: DeviceName = "cpu"
    """The network runs on this device. `auto` takes a GPU if there is one."""
    warm_start: str | None = None
    """Take the network and its weights from this run, checkpoint or SB3 zip (`--from`)."""
    convention: Convention | None = None
    """An SB3 zip steers this way. The default is `donkey` in Donkey setups, and else `hairpin`."""
    maps: MapSettings = MapSettings()
    env: EnvSettings = EnvSettings()
    remote: RemoteSettings = RemoteSettings()
    sim: SimSettings = SimSettings()
    network: NetworkSettings = NetworkSettings()
    ppo: PPOSettings = PPOSettings()
    teacher: TeacherSettings = TeacherSettings()
    clone: CloneSettings = CloneSettings()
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
    """These evaluations run during training. Each job has a table."""
    background: BackgroundSettings = BackgroundSettings()
    trackers: TrackerSettings = TrackerSettings()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.minutes is None) == (self.steps is None):
            raise ValueError("Give either minutes or steps, and not both")
        if self.env.id and (self.maps.train or self.maps.validation or self.maps.test):
            raise ValueError(f"Maps are for Hairpin's simulator, and {self.env.id} takes none")
        if self.env.kwargs and self.env.capabilities.has_maps:
            raise ValueError("env.kwargs are for a Gymnasium environment, and --env names none")
        if is_address(self.env.id):
            parse_addresses(self.env.id or "")
        if self.imitate.data and self.algorithm not in ("imitate", "ppo"):
            raise ValueError("--data is for `hairpin train imitate` and `hairpin train donkey`")
        if self.training.scenarios and (self.algorithm, self.task, self.env.id) != (
            "ppo",
            "traffic",
            None,
        ):
            raise ValueError(
                "--failures is for PPO in Hairpin's own traffic, as in the preset town"
            )
        self.for_training()
        self.for_validation()
        return self

    @property
    def task(self) -> str | None:
        """This is `race` or `traffic`, or None if the environment ignores the `sim` settings."""
        return self.sim.task if self.env.capabilities.has_maps else None

    @property
    def is_cloned_from_tubs(self) -> bool:
        """Such a policy is for a real room, so the simulator neither chooses nor judges it."""
        return bool(self.imitate.data) and self.algorithm == "imitate"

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
        """Return the sections that decide where an episode's seed and actions lead, as JSON."""
        return self.model_dump(mode="json", include={"maps", "env", "sim"})

    @property
    def jobs(self) -> dict[str, Job]:
        """Return the jobs of the schedule that will be run."""
        is_on = self.background.mode != "off" and not self.env.capabilities.is_exclusive
        return {name: job for name, job in self.schedule.items() if is_on and job.enabled}

    @property
    def imported_code(self) -> list[str]:
        """List the user's code that the environment needs."""
        return named_code(self.model_dump(mode="json", include={"sim" if self.task else "env"}))
