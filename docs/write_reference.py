"""Write the manual's generated pages from the code: `make docs`."""

import argparse
import ast
import functools
import inspect
import itertools
import json
import re
import typing
from pathlib import Path

from pydantic import BaseModel

import hairpin
from hairpin.cli import build_parser
from hairpin.config import scenario
from hairpin.config.loading import load_config
from hairpin.config.schema import Config
from hairpin.config.sim.terms import TERMS
from hairpin.config.suites import Suite
from hairpin.config.sweep import SweepSettings
from hairpin.evaluation.metrics import METRICS

PACKAGE = Path(hairpin.__file__).parent
GENERATED = "*This page is generated from the code by `make docs`, so do not edit it by hand.*\n"
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
SETTING_HEADINGS = ["Key", "Default", "Allowed", "Meaning"]
REWARD_SECTIONS = {"sim.race.rewards": "racing", "sim.traffic.rewards": "traffic"}
COMMON_SETTINGS = """
    minutes steps seed threads device sim.sensor maps.generated maps.test_share maps.scale
    sim.car.grip sim.car.top_speed sim.race.cars sim.traffic.spawn.vehicles network.trunk
    network.lstm ppo.learning_rate ppo.worlds ppo.gamma test.require trackers.wandb
"""
# The members that users may rely on, of a public class or of what a public function returns.
MEMBERS = {
    "Decision": "action state distribution value",
    "Policy": "bind act forward move_to",
    "Scenario": "ranges with_values save",
    "Scene": "name lanes edges log notices length fingerprint",
    "Step": """obs first active reward reward_terms terminated truncated ended final_obs events
        totals measured""",
    "Term": "name meaning low high measure safe bold",
    "train": """run steps seconds steps_per_second weights_sha256 best_steps validation interrupted
        test unmet conclusion""",
    "evaluate": """suite policy seed episodes maps metrics independent verdict outcomes records
        seconds steps_per_second weights_sha256 overrides per_map groups training_maps baselines
        notes left_out deviations summary""",
    "compare": "a b episodes metrics groups verdict notes summary",
    "compare_all": "runs estimates comparisons notes summary",
    "replay": "record source video",
    "sweep": "trials champion test summary",
    "read_records": """episode agent scene fingerprint route group seed outcome success
        episode_return totals events actions""",
    "make_simulator": "reset step poses snapshot restore close",
}


def table(headings, rows):
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    lines = [headings, ["---"] * len(headings), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def code(value):
    return "" if value is None else f"`{json.dumps(value)}`"


def commands():
    yield "# Commands\n"
    yield (
        "A command exits with status 0 when it is done, 2 for bad input, 3 for a requirement that\n"
        "is not met, and 1 for any other failure. With `--json`, it prints one JSON object on\n"
        "standard output, and its progress on standard error.\n"
    )
    (chooser,) = (x for x in build_parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in chooser.choices.items():
        actions = [x for x in parser._actions if x.dest not in ("help", "json")]
        rows = [(f"`{usage(x)}`", x.help or "") for x in actions if x.help != argparse.SUPPRESS]
        yield f"## `hairpin {name}`\n"
        yield " ".join(filter(None, [parser.description, parser.epilog])) + "\n"
        yield table(["Argument", "Meaning"], rows)


def usage(action):
    choices = action.choices and "{" + ",".join(action.choices) + "}"
    value = action.metavar or choices or action.dest.upper()
    value = "" if action.nargs == 0 else value + "..." * (action.nargs in ("+", "*"))
    return " ".join([*action.option_strings[:1], value]).strip()


def sections(model, prefix="", defaults=None):
    """List each section's dotted name and rows. `NAME` stands for a key of the user's choosing."""
    rows, inner = [], []
    for name, field in model.model_fields.items():
        default = (
            getattr(defaults, name) if defaults else field.get_default(call_default_factory=True)
        )
        if section := section_type(field.annotation):
            step = f"{name}.NAME" if isinstance(default, dict) else name
            own = default if isinstance(default, BaseModel) else None
            inner += sections(section, f"{prefix}{step}.", own)
        else:
            shown = "" if field.is_required() else code(default)
            rows.append((f"`{name}`", shown, allowed(field), field.description or ""))
    return [(prefix.rstrip("."), rows)] * bool(rows) + inner


def section_type(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_type, typing.get_args(annotation))), None)


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return [f"`{each}`" for each in typing.get_args(annotation)]
    return [each for part in typing.get_args(annotation) for each in choices(part)]


def allowed(field):
    limits = [(sign, getattr(x, key, None)) for x in field.metadata for key, sign in SIGNS.items()]
    bounds = [f"{sign} {round(limit, 4):,}" for sign, limit in limits if limit is not None]
    return ", ".join([*choices(field.annotation), *bounds])


def setting_meanings():
    """Map every dotted key of the config to its description."""
    return {
        f"{section}.{row[0].strip('`')}".lstrip("."): row[-1]
        for section, rows in sections(Config)
        for row in rows
    }


def settings():
    yield "# Settings\n"
    yield (
        "Give a setting as `--section.key VALUE`, or in a\n"
        "[setup file](guides/training.md#change-settings).\n"
    )
    yield "## The twenty to know\n"
    yield "Most changes are to these settings. They are shown with their values in two presets.\n"
    meanings, configs = setting_meanings(), [load_config("race"), load_config("traffic")]
    rows = [
        (
            f"`{key}`",
            *(code(functools.reduce(getattr, key.split("."), config)) for config in configs),
            meanings[key],
        )
        for key in COMMON_SETTINGS.split()
    ]
    yield table(["Key", "`race`", "`traffic`", "Meaning"], rows)
    yield "## Top level\n"
    yield "From here on, the defaults are those before any [preset](presets.md) changes them.\n"
    for name, rows in sections(Config):
        if name:
            yield f"## `{name}`\n"
        if name in REWARD_SECTIONS:
            yield f"These are listed under [Reward terms](rewards.md#{REWARD_SECTIONS[name]}).\n"
        else:
            yield table(SETTING_HEADINGS, rows)
    yield "## Sweep files\n"
    yield "These are the keys of a [sweep's file](guides/sweeps.md), and not of a setup.\n"
    yield table(SETTING_HEADINGS, dict(sections(SweepSettings))[""])


def rewards():
    yield "# Reward terms\n"
    yield "A step's reward is a weighted sum of terms. A [preset](presets.md) may change weights.\n"
    yield "## Racing\n"
    yield "These are the keys of `sim.race.rewards`.\n"
    rows = dict(sections(Config))["sim.race.rewards"]
    yield table(["Key", "Default", "Meaning"], [(row[0], row[1], row[3]) for row in rows])
    yield "## Traffic\n"
    yield (
        "These are the keys of `sim.traffic.rewards`. Each takes a range or one number, and 0\n"
        "turns a reward off. The columns `safe` and `bold` say where in the range those\n"
        "[conditionings](traffic.md#rewards-and-conditioning) lie. Penalties are negative, so\n"
        "`low` is the strictest.\n"
    )
    rows = [
        (
            f"`{term.name}`",
            code([term.low, term.high]),
            str(term.safe),
            str(term.bold),
            term.meaning,
        )
        for term in TERMS
    ]
    yield table(["Key", "Default", "`safe`", "`bold`", "Meaning"], rows)


def metrics():
    yield "# Metrics\n"
    yield (
        "These names are the keys of `metrics` in a result, and what `--require` takes. An\n"
        "evaluation gives those that it [can measure](evaluation.md#metrics-that-are-absent).\n"
        "A share runs from 0 to 1, and a rate counts events per kilometre. A metric that is named\n"
        "after an event counts that event, as the rules of [racing](racing.md#rules),\n"
        "[traffic](traffic.md#rules), [routes](routes.md#rules) or\n"
        "[realism](wosac.md#how-they-are-scored) define it.\n"
    )
    better = {True: "higher", False: "lower", None: "neither"}
    rows = [
        (f"`{name}`", metric.meaning, metric.kind, better[metric.higher_is_better])
        for name, metric in METRICS.items()
    ]
    yield table(["Name", "Meaning", "Kind", "Better"], rows)


def toml_files(folder):
    """Show each built-in file of that folder whole, under its opening comment."""
    for path in sorted(PACKAGE.glob(f"**/{folder}/*.toml")):
        lines = path.read_text(encoding="utf-8").splitlines()
        comment = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
        yield f"## `{path.stem}`\n"
        yield "".join(f"{line.lstrip('# ')}\n" for line in comment)
        yield "\n".join(["```toml", *lines[len(comment) :], "```\n"])


def presets():
    yield "# Presets\n"
    yield (
        "A preset is a built-in setup, which you name as in `hairpin train race`. Each is shown\n"
        "whole, and the [settings](settings.md) that it leaves out keep their defaults.\n"
    )
    yield from toml_files("presets")


def suites():
    yield "# Suites\n"
    yield (
        "A suite says which episodes to run and which metrics to read. `--suite` takes a name\n"
        "from this page, or [a file of your own](guides/evaluation.md#write-your-own-suite).\n"
    )
    yield from toml_files("suites")
    yield "## The keys of a suite\n"
    yield table(SETTING_HEADINGS, [row for row in sections(Suite)[0][1] if row[0] != "`name`"])


def scenario_keys():
    yield "# Scenario keys\n"
    yield "These are the keys of a [scenario](scenarios.md). The library follows them.\n"
    parts = {
        "The top level": scenario.Scenario,
        "`road`": scenario.Road,
        "`ego` and `actors.NAME`": scenario.Actor,
        "An event": scenario.Event,
        "A condition": scenario.events.Condition,
        "`success`": scenario.Success,
    }
    for heading, model in parts.items():
        yield f"## {heading}\n"
        yield f"{inspect.getdoc(model)}\n" * (model is not scenario.Scenario)
        rows = [
            (f"`{name}`", code(field.default or None), allowed(field), field.description)
            for name, field in model.model_fields.items()
            if field.description and not field.default_factory
        ]
        yield table(SETTING_HEADINGS, rows)
    yield "## The library\n"
    yield "`scenario:NAME` names one of these, and `scenario:all` every one.\n"
    yield from (re.sub("^## ", "### ", part) for part in toml_files("library"))


def signature(function):
    """Write a call's parameters without their types, which the docstring explains."""
    whole = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in whole.parameters.values() if x.name != "self"]
    return f"{function.__name__}{inspect.Signature(bare)}"


def attribute_docstrings(cls):
    """Map each annotated attribute, even an inherited one, to the string under it."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("hairpin"):
            (tree,) = ast.parse(inspect.getsource(base)).body
            for line, after in itertools.pairwise([*tree.body, None]):
                if isinstance(line, ast.AnnAssign):
                    found[line.target.id] = after.value.value if isinstance(after, ast.Expr) else ""
    return found


def returned_fields(member):
    """Name the fields of the named tuple that a method returns, if it returns one."""
    result = getattr(member, "__annotations__", {}).get("return")
    options = typing.get_args(result) or [result]
    fields = [f"`{name}`" for each in options for name in getattr(each, "_fields", ())]
    return f"The result has {', '.join(fields)}." if fields else ""


def members(cls, names=None):
    """Describe a class and the members that are named, or by default all its public ones."""
    docstrings, plain, described = attribute_docstrings(cls), [], []
    public = [name for name in {**docstrings, **vars(cls)} if not name.startswith("_")]
    for name in names.split() if names else public:
        member = getattr(cls, name, None)
        text = docstrings[name] if name in docstrings else inspect.getdoc(getattr(cls, name))
        text = f"{text or ''} {returned_fields(member)}".strip()
        shown = f"`{signature(member) if inspect.isfunction(member) else name}`"
        if text:
            described.append(f"- {shown}: {' '.join(text.split())}\n")
        else:
            plain.append(shown)
    # Not `inspect.getdoc`, which gives a dataclass's signature where the source has no docstring.
    summary = ast.get_docstring(ast.parse(inspect.getsource(cls)).body[0])
    yield summary and f"{summary}\n"
    yield "".join(described) + f"- Also {', '.join(plain)}.\n" * bool(plain)


def python():
    yield "# Python API\n"
    yield (
        "These names are Hairpin's public interface, and everything else in the package is\n"
        "internal. [The guide](guides/python.md) shows them in use.\n"
    )
    public = {name: getattr(hairpin, name) for name in hairpin.__all__}
    functions = {name: each for name, each in public.items() if not inspect.isclass(each)}
    yield "## Functions\n"
    for name, function in functions.items():
        yield f"### `{name}`\n"
        yield f"`hairpin.{signature(function)}`\n"
        yield f"{inspect.getdoc(function)}\n"
    yield "## Classes\n"
    for name in sorted(public.keys() - functions.keys()):
        yield f"### `{name}`\n"
        yield from members(public[name], MEMBERS.get(name))
    yield "## The parts of a planner's view\n"
    for name, part in typing.get_type_hints(hairpin.PlannerView).items():
        if getattr(part, "__module__", None) == hairpin.PlannerView.__module__:
            yield f"### `view.{name}`\n"
            yield from members(part)
    yield "## Results\n"
    for name in filter(functions.get, MEMBERS):
        result = typing.get_type_hints(functions[name], localns=public)["return"]
        items = typing.get_args(result)
        yield f"### {'Each item' if items else 'The result'} of `{name}`\n"
        yield from members(items[0] if items else result, MEMBERS[name])


def pages():
    """Map the file name of each generated page to its text."""
    found = {}
    for write in (commands, settings, presets, suites, metrics, rewards, python, scenario_keys):
        title, *parts = filter(None, write())
        found[f"{write.__name__}.md"] = "\n".join([title, GENERATED, *parts])
    return found


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
