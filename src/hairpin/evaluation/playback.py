"""Playing a recorded episode's actions again, to see that they lead to the same end."""

from collections.abc import Mapping, Sequence

from hairpin.arrays import Array, Floats
from hairpin.envs.contract import Environment
from hairpin.evaluation.rollout import Assignment, run_episodes
from hairpin.policy.base import Decision, Policy
from hairpin.runs.records import EpisodeRecord, joint_actions

_COMPARED = ("outcome", "events", "episode_return")


class _Playback(Policy):
    def __init__(self, together: Sequence[EpisodeRecord]) -> None:
        self.together, self.steps = together, 0

    def forward(self, obs: Mapping[str, Array], state: Floats) -> Decision:
        self.steps += 1
        return Decision(joint_actions(self.together, self.steps - 1, len(state)), state)


def misfit(env: Environment, together: Sequence[EpisodeRecord]) -> str | None:
    """Why the recorded actions cannot even be given to `env`, or None if they can."""
    if together[0].actions.shape[1:] != env.action_space.shape:
        return f"the environment takes {env.action_space}, unlike the recorded actions"
    if max(record.agent for record in together) >= env.num_agents:
        return f"the world has room for {env.num_agents} of its {len(together)} agents"
    return None


def departure(env: Environment, together: Sequence[EpisodeRecord]) -> str | None:
    """How the episode now differs from the records of its agents, or None if not by one bit.

    `env` has one world, and no map but the episode's.
    """
    first, longest = together[0], max(len(record.actions) for record in together)
    if cause := misfit(env, together):
        return cause
    plan = [Assignment(first.episode, 0, first.seed)]
    again = run_episodes(env, _Playback(together), plan, max_steps=longest)
    if [each.agent for each in again] != [each.agent for each in together]:
        return f"it has {len(again)} agents, not {len(together)}"
    for was, now in zip(together, again, strict=True):
        if len(now.actions) != len(was.actions):
            return f"agent {was.agent} ends after {len(now.actions)} steps, not {len(was.actions)}"
        for name in _COMPARED:
            if getattr(now, name) != getattr(was, name):
                return f"agent {was.agent} differs in its {name.removeprefix('episode_')}"
        # A logged scene alone has totals that it lacks among maps without a log.
        if changed := [name for name, x in was.totals.items() if now.totals.get(name) != x]:
            return f"agent {was.agent} differs in its totals ({', '.join(changed)})"
    return None
