"""What the commands' parsers share, and `--section.key VALUE`."""

import argparse
import difflib
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from hairpin.errors import InputError

SETTINGS_HELP = "Any config key can be set as --section.key VALUE, such as --sim.sensor lidar."
POLICY_HELP = (
    "a run folder, a checkpoint, an ONNX export, an SB3 zip, file.py:Planner, or builtin:NAME"
)
_SEED = re.compile(r"[-_./\\]*(seed[-_]?)?\d+[/\\]?$")
_NEGATIVE_NUMBER = re.compile(r"-\.?\d")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            name = unknown[0].partition("=")[0]
            flags = set(self._option_string_actions) - {"--help"}
            nearest = difflib.get_close_matches(name, flags, n=1)
            self.error(f"'{name}' is not understood" + "".join(f"; try {x}" for x in nearest))
        return options, unknown


def accept_settings(parser: argparse.ArgumentParser, epilog: str = SETTINGS_HELP) -> None:
    """Let a command take `--section.key VALUE`, which it gets as `overrides`."""
    parser.epilog = epilog
    parser.set_defaults(overrides={})


def add_trust_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="import a planner, or code that a checkpoint names",
    )


class _JoinAddresses(argparse.Action):
    def __call__(self, parser: Any, options: Any, given: Any, flag: str | None = None) -> None:
        options.env = f"{options.env},{given}" if "://" in (options.env or "") else given


def add_env_flag(parser: argparse.ArgumentParser) -> None:
    addresses = "carla://HOST:PORT/TOWN, or donkey://HOST:PORT/SCENE once for each simulator"
    parser.add_argument(
        "--env", metavar="ID", action=_JoinAddresses, help=f"a Gymnasium id, {addresses}"
    )


def add_hardware_flags(parser: argparse.ArgumentParser, default: str = "") -> None:
    devices = f"auto, cpu, cuda or mps (default: {default or 'cpu'})"
    parser.add_argument("--device", metavar="D", help=devices)
    workers = f"processes to share the work among (default: {default or 1})"
    parser.add_argument("--workers", metavar="N", type=whole_number, help=workers)


def add_convention_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--convention",
        choices=("donkey", "hairpin"),
        help="an SB3 zip's positive steering: right (donkey, the default in Donkey setups) or left",
    )


def add_evaluation_flags(
    parser: argparse.ArgumentParser, example_rule: str, file_note: str = ""
) -> None:
    """Add the flags that `eval` and `compare` share."""
    accept_settings(parser)
    add = parser.add_argument
    add("--suite", metavar="NAME", default="unseen", help="or a TOML file (default: unseen)")
    add("--maps", metavar="PATH", nargs="+", help="default: the run's test or held-out maps")
    add("--routes", metavar="FILE", help="CARLA routes for --suite routes (default: generated)")
    add("--data", metavar="TUB", nargs="+", help="Donkey tubs to check a camera policy on")
    add("--among", metavar="POLICY", nargs="+", help="more other drivers for --suite cross-play")
    episodes_help = "default: evaluation.episodes, or one for each map if that is more"
    add("--episodes", metavar="N", type=whole_number, help=episodes_help)
    add("--seed", metavar="N", type=whole_number, default=0, help="of the episodes (default: 0)")
    add("--conditioning", metavar="NAME", help="the driving style asked of a traffic policy")
    add("--setup", metavar="SETUP", help="a preset or TOML file in place of the policy's own")
    add_env_flag(parser)
    rule_help = f"{example_rule}. Exit status 3 unless its whole interval meets it. Repeatable"
    add("--require", metavar="RULE", action="append", default=[], help=rule_help)
    records_help = "write the episode records here, as JSON Lines or .csv"
    add("--records", metavar="FILE", help=records_help + file_note)
    video_help = "write an MP4 of the first failures and the first success"
    add("--video", metavar="FILE", help=video_help + file_note)
    add_convention_flag(parser)
    add_hardware_flags(parser)
    parser.set_defaults(workers=1)
    add_trust_flag(parser)


def add_group_flags(parser: argparse.ArgumentParser, metavar: str) -> None:
    """Let runs be given in named groups, each of which is one method from several seeds."""
    versus_help = "the runs of a further method. Those before are then all the first's. Repeatable"
    parser.add_argument("--versus", metavar=metavar, nargs="+", action="append", help=versus_help)
    names_help = "what to call each method (default: its runs' name, less the seed's number)"
    parser.add_argument("--names", metavar="NAME", nargs="+", help=names_help)


def name_groups(groups: list[list[str]], names: list[str] | None) -> dict[str, list[str]]:
    """Name groups of runs as the user did, or else in the shortest way that tells them apart."""
    if names and not len(groups) == len(names) == len(set(names)):
        raise InputError(f"--names needs {len(groups)} different names, one for each method.")

    def shared(runs: list[str]) -> str:
        stems = {_SEED.sub("", run) for run in runs} if len(runs) > 1 else set(runs)
        return stems.pop() if len(stems) == 1 else ""

    short = [shared([Path(run).name for run in runs]) for runs in groups]
    whole = [shared(runs) for runs in groups]
    lettered = [chr(ord("A") + index) for index in range(len(groups))]
    usable = (x for x in (names, short, whole, lettered) if x and all(x) and len(set(x)) == len(x))
    return dict(zip(next(usable), groups, strict=True))


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Separate the arguments meant for argparse from config values, which go by dotted key."""
    flags: list[str] = []
    overrides: dict[str, Any] = {}
    rest = list(arguments)
    for argument in arguments:
        _check_home(argument.partition("=")[2] if argument.startswith("--") else argument)
    while rest:
        argument = rest.pop(0)
        name, equals, text = argument.partition("=")
        if name.startswith("--") and "." in name:
            if not equals:
                if not rest or rest[0].startswith("--"):
                    raise InputError(f"{name} needs a value.")
                text = rest.pop(0)
            overrides[name.removeprefix("--").replace("-", "_")] = _parse_value(text)
        elif _NEGATIVE_NUMBER.match(argument) and flags and flags[-1].startswith("--"):
            flags[-1] += f"={argument}"  # argparse would take -5e-05 for a flag
        else:
            flags.append(argument)
    return flags, overrides


def _check_home(text: str) -> None:
    """`~runs/first` for `~/runs/first` would be taken for the home of a user named runs."""
    try:
        Path(text).expanduser()
    except RuntimeError as error:
        raise InputError(f"{text} names no user's home. Did you mean ~/{text[1:]}?") from error


def _parse_value(text: str) -> Any:
    """Read TOML, or one of Python's constants. Anything else is a string."""
    constants = {"true": True, "false": False, "none": None, "null": None}
    if text.lower() in constants:
        return constants[text.lower()]
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if re.fullmatch(r"[-+]?(\d+\.|\.\d+)([eE][-+]?\d+)?", text) else text
    return value if isinstance(value, int | float | str | list | dict) else text


def whole_number(text: str) -> int:
    """Parse a whole number, which may be written as 1e6 or 50_000."""
    try:
        if float(text).is_integer():
            return int(text) if text.isdigit() else int(float(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number") from error
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
