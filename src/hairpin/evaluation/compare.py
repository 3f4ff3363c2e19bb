"""The entry points `compare` and `compare_all`, which give several policies the same episodes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Unpack

from hairpin.errors import InputError
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.evaluate import (
    Options,
    check_outputs,
    evaluator_type,
    open_request,
    output_path,
    run_evaluators,
    run_of,
    write_outputs,
)
from hairpin.evaluation.evaluator import Evaluator, PolicySource
from hairpin.evaluation.metrics import check_metric
from hairpin.evaluation.request import FLAG_KEYS
from hairpin.evaluation.result import Evaluation
from hairpin.evaluation.table import ComparisonTable
from hairpin.evaluation.table_files import check_table_file, write_table
from hairpin.evaluation.tubs import on_tubs_if_meant
from hairpin.evaluation.unused_settings import check_applied, why_unused
from hairpin.evaluation.verdict import check_groups, parse_rules
from hairpin.policy.base import Policy

logger = logging.getLogger("hairpin")

Runs = PolicySource | Sequence[PolicySource]
"""A list is one method trained from several seeds."""
_UNLIKE_REWARDS = "Returns cannot be compared, as each policy keeps the reward ranges it learnt."


def compare(
    a: Runs, b: Runs, *, search: int | Sequence[int] | None = None, **options: Unpack[Options]
) -> Comparison:
    """Find out how `b` differs from `a`. A list is one method trained from several seeds.

    The options are those of `evaluate`, but rules in `require` are on the difference b - a, and
    each policy gets its own `records` and `video`, with `-a` or `-b` added to the name. The first
    policy that has a setup decides the world for all, and each keeps its own sensor. `search`
    may be a pair, with the simulations of each side.
    """
    arguments = {"a": a, "b": b, "search": search}
    return _compare("compare", arguments, {"A": a, "B": b}, options).comparisons[0]


def compare_all(
    policies: Mapping[str, Runs],
    *,
    metrics: Sequence[str] = (),
    table: str | Path | None = None,
    search: int | Sequence[int] | None = None,
    **options: Unpack[Options],
) -> ComparisonTable:
    """Compare each of several `policies` with the first. Each is a name, and a run or a list.

    The p-values are corrected for all policies and `metrics`, which are by default the suite's.
    `table` is a `.md`, `.csv` or `.tex` file to write. The other options are those of `compare`.
    """
    if not isinstance(policies, Mapping):
        raise InputError('Give each policy a name, as in {"old": "runs/old", "new": "runs/new"}.')
    arguments = {"policies": policies, "metrics": metrics, "table": table, "search": search}
    return _compare("compare_all", arguments, policies, options)


def _compare(
    function: str, arguments: dict[str, Any], sides: Mapping[str, Runs], options: Options
) -> ComparisonTable:
    if not 2 <= len(sides) <= len(ascii_lowercase):
        raise InputError(f"A comparison takes from 2 to 26 policies, not {len(sides)}.")
    table, chosen = output_path(arguments.get("table")), arguments.get("metrics") or ()
    chosen = (chosen,) if isinstance(chosen, str) else tuple(chosen)
    with open_request(function, arguments, options) as request:
        custom, kind = request.suite.custom_metrics, evaluator_type(request.suite)
        rules = parse_rules(options.get("require", ()), custom)
        check_groups(rules, request.suite.rows)
        for name in chosen:
            check_metric(name, custom)
        labelled = dict(zip(sides, map(_label_runs, ascii_lowercase, sides.values()), strict=True))
        sources = {label: run for runs in labelled.values() for label, run in runs.items()}
        searches = _searches(arguments["search"], len(sides))
        policies = {k: kind.load_policy(x, request.trust_code) for k, x in sources.items()}
        request = on_tubs_if_meant(request, policies.values(), map(str, rules))
        kind = evaluator_type(request.suite)
        host = max(policies.values(), key=_claim_to_world)
        base = reduce(kind.without_maps_seen_by, policies.values(), kind.of(request, host))
        evaluators = [base.with_policy(x, searches[k[0]]) for k, x in policies.items()]
        check_applied(evaluators)
        if request.has_typed(key := "evaluation.training_episodes") and request.value_of(key):
            raise InputError(f"--{key} would have no effect: it is for `hairpin eval`.")
        unlike = ("return",) if len({x.config.sim.traffic.rewards for x in evaluators}) > 1 else ()
        asked = [*chosen, *(rule.metric for rule in rules)]
        if set(asked) & set(unlike):
            raise InputError(_UNLIKE_REWARDS)
        records, video = options.get("records"), options.get("video")
        outputs = [
            (output_path(records, k), output_path(video, k), run_of(x)) for k, x in sources.items()
        ]
        for evaluator, paths in zip(evaluators, outputs, strict=True):
            evaluator.check([*request.suite.metrics, *asked])
            check_outputs(evaluator, *paths)
        if table := table if request.group.is_rank_zero else None:
            check_table_file(table, [path for paths in outputs for path in paths if path])
        results = run_evaluators(evaluators, options.get("on_progress"))
    for result, evaluator, paths in zip(results, evaluators, outputs, strict=True):
        write_outputs(result, evaluator, *paths)
        for path in filter(None, paths[:2]):
            logger.info("Wrote %s, of %s.", path, result.policy)
    notes = tuple(dict.fromkeys(_notes(evaluators, results, host, bool(unlike))))
    by_label = dict(zip(sources, results, strict=True))
    by_name = {name: [by_label[label] for label in runs] for name, runs in labelled.items()}
    found = ComparisonTable(by_name, rules, notes, unlike, chosen)
    if table:
        write_table(table, found)
    return found


def _searches(search: int | Sequence[int] | None, sides: int) -> dict[str, int | None]:
    """Give the simulations of each side, by its letter."""
    searches = search if isinstance(search, Sequence) else [search] * sides
    if len(searches) != sides:
        raise InputError(f"search takes one number, or one for each side, not {search!r}.")
    return dict(zip(ascii_lowercase, searches, strict=False))


def _label_runs(label: str, side: Runs) -> dict[str, PolicySource]:
    runs = [side] if isinstance(side, Policy | str | Path) or callable(side) else list(side)
    if not runs:
        raise InputError(f"Side {label.upper()} has no policy.")
    if len({Path(x).resolve() if isinstance(x, str | Path) else x for x in runs}) < len(runs):
        raise InputError(f"Side {label.upper()} names a run twice, which would hide their spread.")
    return {f"{label}{n}" if len(runs) > 1 else label: run for n, run in enumerate(runs, 1)}


def _claim_to_world(policy: Policy) -> tuple[bool, ...]:
    """Rank a policy by how much it matters to it where a comparison is driven."""
    if policy.setup:
        return True, True, True
    return False, not policy.drives_anywhere, policy.preset != Policy.preset


def _notes(
    evaluators: list[Evaluator], results: list[Evaluation], host: Policy, unlike_rewards: bool
) -> Iterator[str]:
    request, style = evaluators[0].request, FLAG_KEYS["conditioning"]
    for each in evaluators:
        if each.request.suite.engine == "tubs":
            continue  # they share frames, and no world
        if keys := ", ".join(request.differing_keys(each.policy, each.config)):
            yield f"{each.policy.name} drove with the {keys} of {host.name}, not its own."
    yield from (note for result in results for note in result.notes)
    for each in evaluators:
        if request.has_typed(style) and (cause := why_unused(style, each)):
            yield f"The conditioning is not for all: {cause}."
    if unlike_rewards:
        yield _UNLIKE_REWARDS
    if request.suite.require:
        yield "The suite's own requirements are for `hairpin eval`, and were not judged."
