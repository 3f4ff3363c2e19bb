"""Prints pip constraints that hold each dependency to the lowest version in pyproject.toml."""

import re
import tomllib
from pathlib import Path


def lowest_versions() -> list[str]:
    """One pin for each requirement that users install. The tools of the dev extra stay free."""
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    extras = project["optional-dependencies"]
    groups = [project["dependencies"], *(extras[x] for x in sorted(extras.keys() - {"all", "dev"}))]
    pins = []
    for requirement in (each for group in groups for each in group):
        if not (floor := re.match(r"([\w.-]+)>=([\w.]+)", requirement)):
            raise ValueError(f"'{requirement}' should begin with its lowest version: name>=1.2")
        pins.append("==".join(floor.groups()))
    return pins


if __name__ == "__main__":
    print("\n".join(lowest_versions()))
