"""Settings of the stages that come before PPO."""

from pydantic import Field, PositiveInt

from hairpin.config.base import Settings


class TeacherSettings(Settings):
    """A teacher that sees the state learns by PPO, the policy imitates it, and PPO goes on."""

    enabled: bool = False
    """Whether PPO has these stages. It never does with `--from`, `--env`, traffic, waypoints or
    the `vector` sensor, nor in too few `steps` for a teacher to learn from."""
    share: float = Field(0.25, gt=0, le=0.9)
    """The teacher's share of `minutes`. Its steps are quick, so of `steps` it gets this share and
    as much again of the rest."""
    steps: int = Field(2_000_000, ge=1)
    """The teacher stops after this many steps, if its share has not run out by then."""
    trunk: tuple[PositiveInt, ...] = (64, 64)
    """Widths of the teacher's layers."""
    worlds: int = Field(512, ge=1, le=65536)
    """For the teacher, this replaces `ppo.worlds`."""
    minibatch: int = Field(1024, ge=1)
    """For the teacher, this replaces `ppo.minibatch`."""
    learning_rate: float = Field(6e-3, gt=0, le=1)
    """For the teacher, this replaces `ppo.learning_rate`."""
    student_share: float = Field(0.8, gt=0, le=1)
    """The policy imitates for this share of the budget that the teacher leaves."""
    student_steps: int = Field(1_000_000, ge=1)
    """The policy stops imitating after this many steps, if its share has not run out by then."""
    student_learning_rate: float = Field(3e-3, gt=0, le=1)
    """Muon's step size as imitation begins. It falls to 0 by the end of that stage."""
    fine_tuning_rate: float = Field(0.1, gt=0, le=1)
    """The last stage begins with this share of `ppo.learning_rate`."""
    imitation_weight: float = Field(0.5, ge=0, le=1000)
    """The weight of imitation in the loss as the last stage begins. It falls to 0 by the end."""


class CloneSettings(Settings):
    """In traffic, the policy first clones `imitate.teacher`, by the settings in that section."""

    enabled: bool = False
    """Whether PPO has this stage, or is plain self-play. It never does with `--from`, `--env`,
    an LSTM, waypoints, discrete actions or jerk, with nobody to clone, or in a very short run."""
    share: float = Field(0.1, gt=0, le=0.9)
    """The clone's share of `minutes` or `steps`."""
    steps: int = Field(2_000_000, ge=1)
    """Cloning stops after this many steps, if its share has not run out by then."""
