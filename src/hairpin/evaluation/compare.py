"""Running two policies, or two groups of runs, on the same episodes."""

import logging
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Unpack

from hairpin.errors import InputError
from hairpin.evaluation.applying import check_applied, conditioning_notes
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.engines import evaluator_type, run_evaluators
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.guests import displacement_notes
from hairpin.evaluation.options import Options, outputs_of, requested
from hairpin.evaluation.outputs import check_outputs, write_outputs
from hairpin.evaluation.verdict import parse_rules
from hairpin.policy.base import Policy

logger = logging.getLogger("hairpin")

_FAMILIAR = "evaluation.training_episodes"
_UNLIKE_REWARDS = "Returns cannot be compared, as each policy keeps the reward ranges it learnt."


def compare(
    a: PolicySource | Sequence[PolicySource],
    b: PolicySource | Sequence[PolicySource],
    *,
    search: int | Sequence[int] | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Find out how `b` differs from `a`. A list is one method trained from several seeds.

    The options are those of `evaluate`, but rules in `require` are on the difference b - a, and
    each policy gets its own `records` and `video`, with `-a` or `-b` added to the name. The first
    policy that has a setup decides the world for all, and each keeps its own sensor. `search`
    may be a pair, with the simulations of each side.
    """
    with requested("compare", {"a": a, "b": b, "search": search}, options) as request:
        suite, rules = request.suite, parse_rules(options.get("require", ()))
        first, second = _labelled("a", a), _labelled("b", b)
        sources, kind = first | second, evaluator_type(suite)
        policies = [kind.policy_from(source, request.trust_code) for source in sources.values()]
        host = max(policies, key=lambda each: 2 if each.setup else each.preset != Policy.preset)
        lead = reduce(Evaluator.unseen_by, policies, kind.of(request, host))
        evaluators = [
            lead.for_rival(policy).searching(_simulations(search, label in second))
            for label, policy in zip(sources, policies, strict=True)
        ]
        check_applied(evaluators)
        if request.value_of(_FAMILIAR) and request.has_typed(_FAMILIAR):
            raise InputError(f"--{_FAMILIAR} would have no effect: it is for `hairpin eval`.")
        unlike = _unlike_metrics(evaluators)
        if any(rule.metric in unlike for rule in rules):
            raise InputError(_UNLIKE_REWARDS)
        files = [[_marked(path, label) for path in outputs_of(options)] for label in sources]
        for evaluator, source, paths in zip(evaluators, sources.values(), files, strict=True):
            evaluator.check([*suite.metrics, *(rule.metric for rule in rules)])
            check_outputs(evaluator, source, *paths)

        results = run_evaluators(evaluators, options.get("on_progress"))
    for result, evaluator, source, paths in zip(
        results, evaluators, sources.values(), files, strict=True
    ):
        write_outputs(result, evaluator, source, *paths)
        for path in filter(None, paths):
            logger.info("Wrote %s, of %s.", path, result.policy)
    notes = [
        x
        for evaluator in evaluators
        for x in displacement_notes(evaluator.policy, evaluator.config, request, host)
    ]
    notes += [note for result in results for note in result.notes]
    notes += [*conditioning_notes(evaluators), *[_UNLIKE_REWARDS] * bool(unlike)]
    if suite.require:
        notes.append("The suite's own requirements are for `hairpin eval`, and were not judged.")
    count = len(first)
    return Comparison(results[:count], results[count:], rules, tuple(dict.fromkeys(notes)), unlike)


def _unlike_metrics(evaluators: Sequence[Evaluator]) -> tuple[str, ...]:
    rewards = {evaluator.config.sim.traffic.rewards for evaluator in evaluators}
    return ("return",) if len(rewards) > 1 else ()


def _labelled(label: str, side: PolicySource | Sequence[PolicySource]) -> dict[str, PolicySource]:
    runs = [side] if isinstance(side, Policy | str | Path) else list(side)
    if not runs:
        raise InputError(f"Side {label.upper()} has no policy.")
    if len({run if isinstance(run, Policy) else Path(run).resolve() for run in runs}) < len(runs):
        raise InputError(f"Side {label.upper()} names a run twice, which would hide their spread.")
    if len(runs) == 1:
        return {label: runs[0]}
    return {f"{label}{number}": run for number, run in enumerate(runs, 1)}


def _simulations(search: int | Sequence[int] | None, is_b: bool) -> int | None:
    if not isinstance(search, Sequence):
        return search
    if len(search) != 2:
        raise InputError(f"search takes one number, or one for each side, not {search!r}.")
    return search[is_b]


def _marked(path: Path | None, label: str) -> Path | None:
    if path and path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    return path and path.with_stem(f"{path.stem}-{label}")
