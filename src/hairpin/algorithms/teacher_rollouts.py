"""The worlds in which a teacher shows a student how to drive."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from gymnasium import spaces

from hairpin.algorithms.demonstrations import VALIDATION_SHARE, Purpose
from hairpin.algorithms.teachers import Expert, Humans, Teacher
from hairpin.config.loading import apply_overrides
from hairpin.config.schema import Config
from hairpin.config.sim.simulator import SimSettings
from hairpin.envs.contract import Environment
from hairpin.envs.sampler import make_sampler
from hairpin.errors import InputError
from hairpin.loading.environments import make_environment
from hairpin.maps.scene import Scene
from hairpin.maps.sets import Split
from hairpin.policy.base import Policy
from hairpin.policy.neural import HISTORY, NetworkPolicy
from hairpin.policy.planners import own_state_key
from hairpin.policy.scripted import FollowLog
from hairpin.sim.sensors.vector.race import STATE_SIZE
from hairpin.sim.simulator import Simulator

# Everyone has a human, who starts as logged and is followed through any contact.
_FOR_HUMANS = {
    "sim.traffic.variety": {"spawned_share": 0, "mixed_share": 0},
    "sim.traffic.on_collision": "ignore",
    "sim.traffic.on_offroad": "ignore",
}
_FEWEST_STEPS = 100  # of each world, or only the beginnings of episodes would be seen


@dataclass(frozen=True)
class TeacherRollouts:
    config: Config
    split: Split
    teacher: Policy

    def __call__(self, purpose: Purpose, seed: int) -> Iterator[tuple[Environment, Teacher, float]]:
        """One for each pool of the purpose's maps, with its share of them."""
        if self.config.is_remote:
            raise InputError("Imitation takes too many steps for a remote simulator.")
        config, maps = self.config.for_training(), getattr(self.split, purpose)
        if isinstance(self.teacher, FollowLog):
            config = apply_overrides(config, _FOR_HUMANS)
        scenes = make_sampler(config, maps, seed).scenes
        count = max(math.ceil(len(scenes) / config.training.pool), 1)
        samples = config.imitate.samples / count * (purpose == "training" or VALIDATION_SHARE)
        worlds = min(config.ppo.worlds, math.ceil(samples / _FEWEST_STEPS / _crowd(config)))
        for index in range(count):
            with ExitStack() as stack:
                pool = scenes[index::count]
                env = make_environment(config, pool, worlds, seed + index, learning=True)
                stack.enter_context(closing(env))
                yield env, self._teacher(config, env, pool, seed + index, stack), 1 / count

    def _teacher(
        self, config: Config, env: Environment, scenes: Sequence[Scene], seed: int, stack: ExitStack
    ) -> Teacher:
        waypoints = config.network.waypoints
        if isinstance(self.teacher, FollowLog):
            if not isinstance(env, Simulator) or "ade" not in env.task.totals:
                raise InputError(
                    "There are no humans to imitate here. Name logged scenes with --maps, a policy "
                    "with --imitate.teacher, or a tub with --data."
                )
            return Humans(env, waypoints)
        if not isinstance(env, Simulator):
            if waypoints.count:
                raise InputError("A teacher's waypoints can be had only in Hairpin's simulator.")
            return Expert(self.teacher, env, None, waypoints)
        own = config.model_copy(update={"sim": self._as_teacher_senses(config.sim)})
        twin = make_environment(own, scenes, env.num_worlds, seed)
        assert isinstance(twin, Simulator)
        return Expert(self.teacher, env, stack.enter_context(twin), waypoints)

    def _as_teacher_senses(self, sim: SimSettings) -> SimSettings:
        if self.teacher.setup is None:
            is_blind = not isinstance(self.teacher, NetworkPolicy)  # it reads the world's state
            return sim.model_copy(update={"sensor": "vector"} if is_blind else {})
        own = apply_overrides(self.teacher.setup, {}).sim
        kept = {name: value for name, value in own if name in ("sensor", own.sensor)}
        kept["race"] = sim.race.model_copy(
            update={"state": own.race.state, "history": own.race.history}
        )
        return sim.model_copy(update=kept)


def _crowd(config: Config) -> int:
    """Roughly how many agents of a world act at a time."""
    return 4 if config.sim.task == "traffic" else config.sim.race.cars


def echoes(sim: SimSettings, space: spaces.Dict) -> dict[str, slice]:
    """The parts of an observation that repeat the driver's last controls."""
    found = {HISTORY: slice(None)} if HISTORY in space.spaces else {}
    if key := own_state_key(space):
        found[key] = slice(1, 3 if sim.task == "traffic" else STATE_SIZE)
    return found
