"""`evaluate` resolves a `Request`, and an `Evaluator` runs its episodes to records.

Metrics, verdicts, comparisons and replays are all functions of those records.
"""
