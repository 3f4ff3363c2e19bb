"""Measuring how well traffic is driven. `metrics/quality.py` turns the totals into metrics."""

from hairpin.evaluation.quality.motion import observe_motion
from hairpin.evaluation.quality.nuplan import observe_nuplan

__all__ = ["OBSERVERS", "observe_motion"]

OBSERVERS = (observe_motion, observe_nuplan)
