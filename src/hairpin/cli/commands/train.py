"""Train a policy."""

import argparse
import dataclasses
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import hairpin
from hairpin.cli.arguments import (
    accept_settings,
    add_convention_flag,
    add_env_flag,
    add_hardware_flags,
    add_trust_flag,
    whole_number,
)
from hairpin.cli.display import Display
from hairpin.errors import InputError
from hairpin.garbage import paused_collector

if TYPE_CHECKING:
    from hairpin.training.trainer import Progress, TrainingResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    accept_settings(parser)
    add = parser.add_argument
    add("setup", metavar="SETUP", help="a preset, such as race or traffic, or a TOML file")
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add("--maps", metavar="PATH", nargs="+", help="maps to train on (default: generated)")
    add("--val-maps", metavar="PATH", nargs="+", help="maps to choose the best checkpoint on")
    add("--test-maps", metavar="PATH", nargs="+", help="maps to test the best checkpoint on")
    add("--data", metavar="TUB", nargs="+", help="Donkey tubs to imitate, as folders or archives")
    add("--failures", metavar="DIR", nargs="+", help="from `hairpin stress`, to mix into training")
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


def run(display: Display, threads: int | None, **options: Any) -> dict[str, Any]:
    if threads is not None:
        options["overrides"]["threads"] = threads
    display.progress(None, "starting")
    _compile_early(**options)
    display.progress(None, "loading PyTorch")
    result = hairpin.train(**options, on_progress=partial(show_progress, display))
    return show_result(display, result)


def _compile_early(setup: str, overrides: dict[str, Any], trust_code: bool, **options: Any) -> None:
    """Let helpers compile while torch is imported, if the setup alone tells what is needed."""
    from hairpin.distributed.helpers import count_helpers

    if not count_helpers() or any(options[name] for name in ("env", "data", "warm_start")):
        return
    with paused_collector(), suppress(InputError):  # which training reports, with all it knows
        from hairpin.config.loading import load_config
        from hairpin.maps.sets import Generated
        from hairpin.sim.precompile import precompile
        from hairpin.sim.simulator import Simulator

        config = load_config(setup, overrides, trust_code=trust_code)
        if not (config.env.id or config.sim.traffic.start == "route"):
            precompile(Simulator, Generated(config.maps.generator, 0, 0), config.sim)


def exit_status(summary: dict[str, Any]) -> int:
    return 3 if summary["unmet"] else 0


def show_progress(display: Display, progress: "Progress") -> None:
    minutes, seconds = divmod(round(progress.seconds_left), 60)
    text = f"{progress.steps:,} steps  {progress.steps_per_second:,.0f}/s  "
    text += f"{minutes}:{seconds:02d} left  "
    if progress.activity != "training":
        text += progress.activity
    elif progress.stage == "teacher":
        text += "training the teacher"
    elif progress.stage == "student":
        text += "imitating the teacher"
    elif progress.stage == "clone":
        text += "cloning"
    elif progress.validation:
        latest = list(progress.validation.items())[:2]
        text += " ".join(f"{name} {value:.2f}" for name, value in latest)
    elif progress.episode_return is not None:
        text += f"training return {progress.episode_return:.1f}"
    display.progress(progress.share, text)


def show_result(display: Display, result: "TrainingResult") -> dict[str, Any]:
    from hairpin.cli.results import show_final_test
    from hairpin.runs.folder import RunFolder

    command = RunFolder(result.run).command("resume" if result.interrupted else "eval").strip("`")
    done = f"{result.steps:,} steps in {result.seconds:.0f} s ({result.steps_per_second:,.0f}/s)"
    if result.interrupted:
        display.say(f"Stopped and saved after {done}. Continue with: {command}")
        if result.unmet:
            display.say(f"Not tested yet, and so not met: {', '.join(result.unmet)}")
    elif result.test:
        display.say(f"Trained for {done}.")
        show_final_test(display, result.test)
        display.say(f"See every metric with: {command}")
    else:
        display.say(f"Trained for {done}. Test it with: {command}")
    return dataclasses.asdict(result)
