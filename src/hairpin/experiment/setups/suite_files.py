"""From the name of a built-in suite, or a user's TOML file, to a checked suite."""

from pathlib import Path
from typing import Any

from hairpin.errors import InputError, suggestion
from hairpin.evaluation.metrics import check_metric
from hairpin.evaluation.suites import Suite, builtin_suite, suite_names
from hairpin.evaluation.verdict import parse_rules
from hairpin.experiment.setups.paths import anchored, preset_names
from hairpin.experiment.setups.toml_files import path_in, read_toml
from hairpin.maps.donkey import names_donkey_scene
from hairpin.settings import Tree, nested, overlaid, validated

_LISTS = ("maps", "metrics", "baselines", "require")


def load_suite(suite: str | Path) -> Suite:
    tree = _read(str(suite), Path(), ())
    try:
        found = validated(Suite, tree)
        for name in found.metrics:
            check_metric(name)
        for rules in (found.require, *found.thresholds):
            parse_rules(rules)
    except InputError as error:
        raise InputError(f"{suite}: {error}") from error
    return found


def _read(suite: str, folder: Path, extending: tuple[Path, ...]) -> Tree:
    if suite in suite_names():
        return {**builtin_suite(suite), "name": suite}
    path = path_in(folder, suite)
    if not path.is_file():
        hint = "" if path.suffix else f" {suggestion(suite, suite_names())}"
        raise InputError(f"There is no suite '{path}', built in or as a file.{hint}")
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    tree = read_toml(path)
    parent = _read(str(tree.pop("extends", "unseen")), path.parent, (*extending, path.resolve()))
    return overlaid(parent, {"name": path.stem, **_relative_to(path.parent, tree)})


def _relative_to(folder: Path, tree: Tree) -> Tree:
    """Paths start at the suite's own folder. Values of the wrong type are left to be refused."""

    def placed(name: Any) -> Any:
        is_path = isinstance(name, str) and name and not name.startswith("builtin:")
        is_path = is_path and not names_donkey_scene(name)
        return str(path_in(folder, name)) if is_path else name

    tree = {key: [x] if key in _LISTS and isinstance(x, str) else x for key, x in tree.items()}
    for key in ("maps", "baselines"):
        if isinstance(tree.get(key), list):
            tree[key] = [placed(name) for name in tree[key]]
    if "setup" in tree and tree["setup"] not in preset_names():
        tree["setup"] = placed(tree["setup"])
    if isinstance(tree.get("config"), dict):
        tree["config"] = anchored(nested(tree["config"]), folder)
    return tree
