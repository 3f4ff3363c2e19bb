"""Write commands.md and settings.md from the parsers and the settings' types: `make docs`."""

import argparse
import json
import typing
from pathlib import Path

from pydantic import BaseModel

from hairpin.cli import build_parser
from hairpin.config.schema import Config

WRITTEN = "<!-- Written by write_reference.py. Change the source, and run `make docs`. -->"
COMMANDS = """# Commands

Exit status is 0 when done, 2 for bad input, 3 for a requirement not met, and 1 otherwise. With
`--json`, a command prints one JSON object on standard output and its progress on standard error.
"""
SETTINGS = """# Settings

Set these in a [TOML file](training.md#settings), or as `--section.key VALUE`. The defaults are
those of the types, which a [preset](../src/hairpin/config/presets) may change.
"""
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def table(headings, rows):
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    lines = [headings, ["---"] * len(headings), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def commands():
    (chooser,) = (x for x in build_parser()._actions if isinstance(x, argparse._SubParsersAction))
    parts = [COMMANDS]
    for name, parser in chooser.choices.items():
        actions = [x for x in parser._actions if x.dest not in ("help", "json")]
        rows = [(f"`{usage(x)}`", x.help or "") for x in actions if x.help != argparse.SUPPRESS]
        about = " ".join(filter(None, [parser.description, parser.epilog]))
        parts += [f"## `hairpin {name}`\n", f"{about}\n", table(["Argument", "Meaning"], rows)]
    return parts


def usage(action):
    value = action.metavar or (r"|".join(action.choices) if action.choices else action.dest.upper())
    value = "" if action.nargs == 0 else value + "..." * (action.nargs in ("+", "*"))
    return " ".join([*action.option_strings[:1], value]).strip()


def sections(model, prefix, defaults):
    """Each section's dotted name and rows. `NAME` stands for a key of the user's choosing."""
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
            shown = "" if default is None or field.is_required() else f"`{json.dumps(default)}`"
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
    bounds = [f"{sign} {limit:,}" for sign, limit in limits if limit is not None]
    return ", ".join([*choices(field.annotation), *bounds])


def settings():
    parts = [SETTINGS]
    for name, rows in sections(Config, "", None):
        parts += [f"## `{name}`\n"] * bool(name)
        parts.append(table(["Key", "Default", "Allowed", "Meaning"], rows))
    return parts


def pages():
    return {f"{x.__name__}.md": "\n".join([f"{WRITTEN}\n", *x()]) for x in (commands, settings)}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
