"""Write a policy as one ONNX file, with a donkeycar part that drives by it."""

import argparse
import dataclasses
from typing import Any

from hairpin.cli.arguments import add_convention_flag, add_trust_flag
from hairpin.cli.display import Display


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a run folder, a checkpoint or an SB3 zip")
    add("--onnx", metavar="FILE", required=True, help="the file to write")
    add("--setup", metavar="SETUP", help="a preset or TOML file in place of the policy's own")
    add_convention_flag(parser)
    add_trust_flag(parser)


def run(display: Display, policy: str, convention: Any, **options: Any) -> dict[str, Any]:
    from hairpin.integrations.onnx.export import export
    from hairpin.loading.policies import load_policy

    loaded = load_policy(policy, trust_code=options["trust_code"], convention=convention)
    result = export(loaded, **options)
    inputs = ", ".join(f"{key} {list(shape)}" for key, shape in result.inputs.items())
    display.say(f"Wrote {result.onnx}, which takes {inputs}.")
    display.say(
        f"In {result.checked:,} decisions, onnxruntime's actions differed from the policy's by at "
        f"most {result.largest_difference:.1g}."
    )
    if result.part:
        display.say(f"Copy it and {result.part} into the car's folder, and run there:")
        display.say(f"  python manage.py drive --myconfig {result.part.name}")
    for note in result.notes:
        display.say(note)
    return dataclasses.asdict(result)
