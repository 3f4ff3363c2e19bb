"""Running two policies, or two groups of runs, on the same episodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from hairpin.errors import InputError
from hairpin.evaluation.comparison import Comparison
from hairpin.evaluation.verdict import parse_rules
from hairpin.experiment.config import Config
from hairpin.experiment.outputs import check_outputs, write_outputs
from hairpin.experiment.request import Request
from hairpin.experiment.suite_files import load_suite
from hairpin.experiment.training import Paths
from hairpin.experiment.trials import OnProgress, PolicySource, Trial, run_trials, trial_type
from hairpin.experiment.workers.sharding import sharded
from hairpin.policy.base import Policy
from hairpin.settings import all_fields

_WORLD = ("sim.", "env.", "maps.test")


def compare(
    a: PolicySource | Sequence[PolicySource],
    b: PolicySource | Sequence[PolicySource],
    *,
    suite: str | Path = "unseen",
    maps: Paths | None = None,
    routes: str | Path | None = None,
    episodes: int | None = None,
    seed: int = 0,
    conditioning: str | None = None,
    setup: str | Path | None = None,
    env: str | None = None,
    search: int | Sequence[int] | None = None,
    convention: str | None = None,
    device: str | None = None,
    workers: int = 1,
    overrides: Mapping[str, Any] | None = None,
    require: str | Iterable[str] = (),
    records: str | Path | None = None,
    video: str | Path | None = None,
    trust_code: bool = False,
    on_progress: OnProgress | None = None,
) -> Comparison:
    """Find out how `b` differs from `a`. A list is one method trained from several seeds.

    The options are those of `evaluate`, but rules in `require` are on the difference b - a, and
    each policy gets its own `records` and `video`, with `-a` or `-b` added to the name. The first
    policy that has a setup decides the world for all, and each keeps its own sensor. `search`
    may be a pair, with the simulations of each side.
    """
    with sharded("compare", locals()) as (team, changes):
        chosen, rules = load_suite(suite), parse_rules(require)
        flags = {"maps": maps, "episodes": episodes, "env": env, "conditioning": conditioning}
        flags |= {"routes": routes, "convention": convention, "device": device}
        request = replace(Request.of(chosen, seed, setup, changes, trust_code, **flags), team=team)
        first, second = _labelled("a", a), _labelled("b", b)
        sources = first | second
        kind = trial_type(chosen)
        policies = [kind.policy_from(source, trust_code) for source in sources.values()]
        host = max(policies, key=lambda each: 2 if each.setup else each.preset != Policy.preset)
        lead = kind.of(request, host)
        trials = [
            replace(lead.for_rival(policy), simulations=_simulations(search, label in second))
            for label, policy in zip(sources, policies, strict=True)
        ]
        outputs = [(_marked(records, label), _marked(video, label)) for label in sources]
        for trial, paths in zip(trials, outputs, strict=True):
            trial.check([*chosen.metrics, *(rule.metric for rule in rules)])
            if team.leads:
                check_outputs(trial, *paths)

        results = run_trials(trials, on_progress)
    for result, trial, source, paths in zip(
        results, trials, sources.values(), outputs, strict=True
    ):
        if team.leads:
            write_outputs(result, trial, source, *paths)
    notes = [note for trial in trials for note in _displacement(trial, lead.policy)]
    notes += [note for result in results for note in result.notes]
    if chosen.require:
        notes.append("The suite's own requirements are for `hairpin eval`, and were not judged.")
    count = len(first)
    return Comparison(results[:count], results[count:], rules, tuple(dict.fromkeys(notes)))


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


def _marked(path: str | Path | None, label: str) -> Path | None:
    if path and Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    return Path(path).with_stem(f"{Path(path).stem}-{label}") if path else None


def _displacement(trial: Trial, lead: Policy) -> list[str]:
    """A note if the policy drove in another world than it would have alone."""
    if trial.policy.setup is None:
        return []
    own = replace(trial.request, trust_code=True).config_for(trial.policy)  # none is imported

    def differs(key: str) -> bool:
        return bool(reduce(getattr, key.split("."), own) != reduce(getattr, key.split("."), used))

    used = trial.config
    keys = [key for key, _ in all_fields(Config) if key.startswith(_WORLD) and differs(key)]
    note = f"{trial.policy.name} drove with the {', '.join(keys)} of {lead.name}, not its own."
    return [note] if keys else []
