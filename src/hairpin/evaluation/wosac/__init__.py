"""The realism metric of the Waymo Open Sim Agents Challenge, from its published definition.

Waymo lists patent applications on this metric: docs/wosac.md has the notice. It is kept in one
subpackage so that it can be removed.
"""

from hairpin.evaluation.wosac.baselines import BASELINES
from hairpin.evaluation.wosac.rollouts import (
    CURRENT_STEP,
    FUTURE_STEPS,
    INTERVAL,
    ROLLOUT_COUNT,
    Rollouts,
    evaluated_agents,
    scenario_id,
    simulated_agents,
)
from hairpin.evaluation.wosac.scoring import (
    SceneScore,
    Summary,
    check_scene,
    score_scene,
    summarise,
)
from hairpin.evaluation.wosac.submission import (
    SubmissionFile,
    is_submission,
    match_scenes,
    read_submission,
    write_submission,
)

__all__ = [
    "BASELINES",
    "CURRENT_STEP",
    "FUTURE_STEPS",
    "INTERVAL",
    "ROLLOUT_COUNT",
    "Rollouts",
    "SceneScore",
    "SubmissionFile",
    "Summary",
    "check_scene",
    "evaluated_agents",
    "is_submission",
    "match_scenes",
    "read_submission",
    "scenario_id",
    "score_scene",
    "simulated_agents",
    "summarise",
    "write_submission",
]
