"""The `hairpin` command. Each subcommand parses, calls and prints, and imports only when run."""

import contextlib
import importlib
import json
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence

import hairpin
from hairpin.cli import commands
from hairpin.cli.arguments import Parser, split_overrides
from hairpin.cli.commands import serve
from hairpin.cli.display import Display
from hairpin.errors import HairpinError, InputError
from hairpin.garbage import allow_freezing

_COMMANDS = {
    module.name: importlib.import_module(f"{commands.__name__}.{module.name}")
    for module in pkgutil.iter_modules(commands.__path__)
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 if done, 2 for bad input, 3 if a requirement is not met,
    and 1 for anything else.
    """
    if arguments is None:
        allow_freezing()
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except (HairpinError, OSError) as error:
        print(f"hairpin: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("hairpin: interrupted.", file=sys.stderr)
        return 1


def build_parser() -> Parser:
    parser = Parser(prog="hairpin", description=(hairpin.__doc__ or "").partition("\n")[0])
    parser.add_argument("--version", action="version", version=hairpin.__version__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _run(arguments: Sequence[str]) -> int:
    flags, overrides = split_overrides(serve.implied_by(arguments))
    options = vars(build_parser().parse_args(flags))
    name, as_json = options.pop("command"), options.pop("json")
    if "overrides" in options:
        options["overrides"] = overrides
    elif overrides:
        raise InputError(f"{name} takes no settings, such as --{next(iter(overrides))}.")
    command = _COMMANDS[name]

    # Under torchrun, every rank but the first works in silence, if there is work to share.
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        if "workers" in options:
            with contextlib.redirect_stdout(sys.stderr), Display(quiet=True) as display:
                logging.getLogger("hairpin").setLevel(logging.ERROR)
                display.errors.quiet = True
                command.run(display, **options)
        return 0

    # Whatever users' environments print must not end up inside the JSON.
    chatter = contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext()
    with chatter, Display(quiet=as_json) as display:
        summary = command.run(display, **options)
    if as_json:
        print(json.dumps(summary, default=str))
    return int(command.exit_status(summary)) if hasattr(command, "exit_status") else 0
