"""Where the presets lie, and the files that settings name."""

import os
import re
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hairpin.config.base import Tree, nest
from hairpin.config.maps import is_built_in
from hairpin.config.toml_files import path_in

PRESETS = resources.files("hairpin.config") / "presets"
_PLANNER = re.compile(r"(?!builtin:)(.*\.py|[\w.]+):\w+", re.DOTALL)


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in PRESETS.iterdir())


def names_planner(source: object) -> bool:
    """Say whether a policy is named as `file.py:Name` or `module:Name`, and is no file so named."""
    is_code = isinstance(source, str | Path) and _PLANNER.fullmatch(str(source))
    return bool(is_code) and not os.path.exists(str(source))  # noqa: PTH110 (it never raises)


def anchor_paths(tree: Tree, folder: Path) -> Tree:
    """Make paths absolute, so that the run can be resumed and evaluated from anywhere."""

    def anchor(path: Any) -> Any:
        is_path = isinstance(path, str | Path) and str(path)
        return str(path_in(folder, path).resolve()) if is_path else path

    def anchor_code(reference: Any) -> Any:
        source, _, name = str(reference).rpartition(":")
        return f"{anchor(source)}:{name}" if source.endswith(".py") else reference

    def anchor_policy(source: Any) -> Any:
        if names_planner(source):
            return anchor_code(source)
        return source if str(source).startswith("builtin:") else anchor(source)

    def anchor_all(paths: Any) -> Any:
        paths = [paths] if isinstance(paths, str | Path) else paths
        if not isinstance(paths, list | tuple):
            return paths
        return [path if is_built_in(path) else anchor(path) for path in paths]

    def anchor_suite(suite: Any) -> Any:
        return anchor(suite) if str(suite).endswith(".toml") else suite

    def anchor_keys(terms: Any) -> Any:
        return {anchor_code(k): v for k, v in terms.items()} if isinstance(terms, dict) else terms

    def anchor_each_code(references: Any) -> Any:
        given = [references] if isinstance(references, str) else references
        return [anchor_code(each) for each in given] if isinstance(given, list | tuple) else given

    changes: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(["warm_start", "maps.routes"], anchor),
        "residual.planner_weights": anchor,
        "imitate.teacher": anchor_policy,
        **dict.fromkeys(["imitate.data", "evaluation.data"], anchor_all),
        **dict.fromkeys(["maps.train", "maps.validation", "maps.test"], anchor_all),
        **dict.fromkeys(["env.id", "network.encoder", "network.waypoints.planner"], anchor_code),
        "sim.race.rewards.custom": anchor_keys,
        "sim.traffic.custom_rewards": anchor_each_code,
        **dict.fromkeys(["schedule.*.maps", "training.scenarios"], anchor_all),
        "schedule.*.suite": anchor_suite,
        "schedule.*.overrides": lambda x: visit(nest(x), "") if isinstance(x, dict) else x,
    }

    def visit(branch: Any, key: str) -> Any:
        key = re.sub(r"^(training|validation)\.(?=sim\b)", "", key)
        if change := changes.get(re.sub(r"^schedule\.[^.]+", "schedule.*", key)):
            return change(branch)
        if isinstance(branch, dict):
            return {name: visit(x, f"{key}.{name}".lstrip(".")) for name, x in branch.items()}
        return branch

    return dict(visit(tree, ""))


Paths = str | Path | Sequence[str | Path]
