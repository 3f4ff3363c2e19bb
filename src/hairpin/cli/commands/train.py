"""Train a policy."""

import argparse
import dataclasses
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hairpin
from hairpin.cli.arguments import (
    SETTINGS_HELP,
    add_convention_flag,
    add_env_flag,
    add_hardware_flags,
    add_trust_flag,
    whole_number,
)
from hairpin.cli.judging import verdict_status

if TYPE_CHECKING:
    from hairpin.cli.display import Display
    from hairpin.experiment.training.trainer import Progress, TrainingResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = SETTINGS_HELP
    parser.set_defaults(overrides={})
    add = parser.add_argument
    add("setup", metavar="SETUP", help="a preset, such as race or traffic, or a TOML file")
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add("--maps", metavar="PATH", nargs="+", help="maps to train on (default: generated)")
    add("--val-maps", metavar="PATH", nargs="+", help="maps to choose the best checkpoint on")
    add("--test-maps", metavar="PATH", nargs="+", help="maps for `hairpin eval`")
    add("--data", metavar="TUB", nargs="+", help="Donkey tubs to imitate, as folders or archives")
    add_env_flag(parser)
    budget = parser.add_mutually_exclusive_group().add_argument
    budget("--minutes", metavar="M", type=float, help="time for training and validation")
    budget("--steps", metavar="N", type=whole_number, help="agent steps to train for")
    add("--seed", metavar="N", type=whole_number, help="default: 0")
    add("--from", metavar="POLICY", dest="warm_start", help="a run, checkpoint or SB3 zip")
    add("--threads", metavar="N", type=whole_number, help="default: all cores, up to 8")
    add_convention_flag(parser)
    add_hardware_flags(parser)
    add_trust_flag(parser)


def run(options: argparse.Namespace, display: "Display") -> dict[str, Any]:
    names = "out maps val_maps test_maps data env minutes steps seed warm_start"
    names += " convention device workers"
    threads = {} if options.threads is None else {"threads": options.threads}
    result = hairpin.train(
        options.setup,
        **{name: getattr(options, name) for name in names.split()},
        trust_code=options.trust_code,
        overrides=options.overrides | threads,
        on_progress=partial(show_progress, display),
    )
    return show_result(display, result)


def exit_status(summary: dict[str, Any]) -> int:
    return verdict_status(summary["test"]) if summary["test"] else 0


def show_progress(display: "Display", progress: "Progress") -> None:
    minutes, seconds = divmod(round(progress.seconds_left), 60)
    text = f"{progress.steps:,} steps  {progress.steps_per_second:,.0f}/s  "
    text += f"{minutes}:{seconds:02d} left  "
    if progress.activity != "training":
        text += progress.activity
    elif progress.validation:
        latest = list(progress.validation.items())[:2]
        text += " ".join(f"{name} {value:.2f}" for name, value in latest)
    elif progress.episode_return is not None:
        text += f"training return {progress.episode_return:.1f}"
    display.progress(progress.share, text)


def show_result(display: "Display", result: "TrainingResult") -> dict[str, Any]:
    folder = shlex.quote(str(result.run))
    done = f"{result.steps:,} steps in {result.seconds:.0f} s ({result.steps_per_second:,.0f}/s)"
    if result.interrupted:
        display.say(f"Stopped and saved after {done}. Continue with: hairpin resume {folder}")
    elif result.test:
        scene, verdict = result.test["per_map"][0]["name"], result.test["verdict"]
        display.say(f"Trained for {done}. Verdict on {scene}: {verdict['outcome']}")
        for each in verdict["requirements"]:
            display.say(f"  {each['rule']}: {each['outcome']}")
    else:
        trust = " --trust-code" if _names_code(result.run) else ""
        display.say(f"Trained for {done}. Test it with: hairpin eval {folder}{trust}")
    return dataclasses.asdict(result)


def _names_code(run: Path) -> bool:
    from hairpin.experiment.run_folder import RunFolder  # too slow to import for --help

    folder = RunFolder(run)
    if not folder.config_file.is_file():  # a worker on another machine may not see it
        return False
    config = folder.read_config()
    return bool(config.imported_code or config.network.imported_code)
