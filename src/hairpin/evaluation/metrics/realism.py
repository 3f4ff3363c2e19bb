"""The metrics of the suite `wosac`, which scores whole scenes."""

from hairpin.evaluation.metrics.base import FRACTION, Metric, total

_EVENTS = ["collision", "offroad", "red_light"]
_FEATURES = [
    *("linear_speed", "linear_acceleration", "angular_speed", "angular_acceleration"),
    *("object_distance", "time_to_collision", "collision", "edge_distance", "offroad", "red_light"),
]
_FRACTIONS = {
    "realism": ("weighted mean of the likelihoods", True),
    "kinematic_realism": ("realism of speeds and turns", True),
    "interactive_realism": ("realism of distances and collisions", True),
    "map_realism": ("realism at road edges and lights", True),
    **{f"{name}_likelihood": ("likelihood of what the log did", True) for name in _FEATURES},
    **{f"simulated_{name}": ("share of scored agents with the event", False) for name in _EVENTS},
}
METRICS = {
    **{name: Metric(x, total(name), up, bounds=FRACTION) for name, (x, up) in _FRACTIONS.items()},
    "min_ade": Metric("ade of the best rollout", total("min_ade"), False),
}
