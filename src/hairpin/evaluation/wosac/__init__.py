"""The realism metric of the Waymo Open Sim Agents Challenge, from its published definition.

Waymo lists patent applications on this metric: docs/wosac.md has the notice. It is kept in one
subpackage so that it can be removed.

To score another simulator, build `Rollouts(scenario_id(scene), agent_ids, poses)` and pass it to
`score_scene`. `agent_ids` are `scene.log.ids[simulated_agents(scene)]`. Published scores use 32
rollouts.
"""

from hairpin.evaluation.wosac.rollouts import BASELINES, Rollouts, scenario_id, simulated_agents
from hairpin.evaluation.wosac.scoring import score_scene, summarise
from hairpin.evaluation.wosac.submission import match_scenes, read_submission, write_submission

__all__ = [
    "BASELINES",
    "Rollouts",
    "match_scenes",
    "read_submission",
    "scenario_id",
    "score_scene",
    "simulated_agents",
    "summarise",
    "write_submission",
]
