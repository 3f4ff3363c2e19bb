"""A <ParameterValueDistribution>, as the sets of values that it stands for."""

import math
from itertools import product

import numpy as np

from hairpin.maps.readers.validation import Limit
from hairpin.maps.scenarios.openscenario.document import Node

Values = dict[str, str]


def read_distribution(distribution: Node) -> list[Values]:
    """Return every combination of a deterministic one, or the test runs of a stochastic one."""
    if (stochastic := distribution.find("Stochastic")) is None:
        factors = [_list_values(each) for each in distribution.child("Deterministic").all()]
        Limit.VARIATIONS.check(math.prod(map(len, factors)))
        return [{k: x for part in parts for k, x in part.items()} for parts in product(*factors)]
    Limit.VARIATIONS.check(runs := max(stochastic.integer("numberOfTestRuns"), 0))
    random = np.random.default_rng(abs(int(stochastic.number("randomSeed", 0.0))))
    drawn = {x.text("parameterName"): _draw(x.child(), runs, random) for x in stochastic.all()}
    return [{name: values[run] for name, values in drawn.items()} for run in range(runs)]


def _list_values(node: Node) -> list[Values]:
    if node.tag == "DeterministicMultiParameterDistribution":
        sets = node.all("ValueSetDistribution/ParameterValueSet")
        return [each.assignments("ParameterAssignment") for each in sets]
    name, kind = node.text("parameterName"), node.child()
    if kind.tag == "DistributionSet":
        return [{name: each.text("value")} for each in kind.all("Element")]
    if kind.tag != "DistributionRange":
        raise kind.unsupported()
    (low, high), step = _limits(kind.child("Range")), kind.number("stepWidth")
    if step <= 0:
        raise kind.error("needs a stepWidth above 0")
    Limit.VARIATIONS.check(steps := (high - low) / step + 1e-9)
    return [{name: f"{low + index * step:.12g}"} for index in range(int(steps) + 1)]


def _limits(node: Node) -> tuple[float, float]:
    if (low := node.number("lowerLimit")) > (high := node.number("upperLimit")):
        raise node.error("has a lowerLimit above its upperLimit")
    return low, high


def _draw(node: Node, count: int, random: np.random.Generator) -> list[str]:
    if node.tag in ("ProbabilityDistributionSet", "Histogram"):
        parts = list(node.all())
        weights = np.array([each.number("weight") for each in parts])
        if not (len(parts) and weights.min() >= 0 and weights.sum() > 0):
            raise node.error("needs weights from 0, with at least one above it")
        chosen = [parts[x] for x in random.choice(len(parts), count, p=weights / weights.sum())]
        for each in parts:
            each.find("Range")  # it counts as read, even if no run falls into it
        if node.tag == "Histogram":
            return [f"{random.uniform(*_limits(each.child('Range'))):.6g}" for each in chosen]
        return [each.text("value") for each in chosen]
    if node.tag == "UniformDistribution":
        return [f"{x:.6g}" for x in random.uniform(*_limits(node.child("Range")), count)]
    if node.tag != "NormalDistribution":
        raise node.unsupported()
    from scipy import stats  # slow to import

    bounds = node.find("Range")
    low, high = _limits(bounds) if bounds else (-math.inf, math.inf)
    mean, variance = node.number("expectedValue"), node.number("variance")
    if variance <= 0 or low == high:
        raise node.error("needs a variance above 0, and a range that is not empty")
    ends = ((end - mean) / variance**0.5 for end in (low, high))
    values = stats.truncnorm.rvs(*ends, mean, variance**0.5, size=count, random_state=random)
    return [f"{value:.6g}" for value in values]
