"""From a preset or TOML file, and overrides, to a validated config."""

import re
import tomllib
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_args

import tomli_w

from hairpin.envs.address import is_address
from hairpin.errors import InputError, suggestion
from hairpin.experiment import remote
from hairpin.experiment.setups.config import Config
from hairpin.experiment.setups.toml_files import LARGEST_FILE, path_in, read_toml
from hairpin.formats import FORMAT, check_format
from hairpin.maps.donkey import names_donkey_scene
from hairpin.settings import Tree, all_fields, nested, overlaid, validated

CONFIG = "config.toml"
_PRESETS = resources.files("hairpin.experiment") / "presets"
_BUDGETS = {"minutes", "steps"}
_LONGEST_CHAIN = 16

Setup = str | Path | Tree
"""A preset, a file, a run folder, or what `flattened` has made of one."""


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _PRESETS.iterdir())


def load_config(
    setup: Setup,
    overrides: Mapping[str, Any] | None = None,
    roots: Mapping[str, Tree] | None = None,
) -> Config:
    """`overrides` has dotted keys or nested sections. Paths in it start at the working folder.

    `roots` take the place of the presets of their names.
    """
    own = dict(setup) if isinstance(setup, dict) else flattened(str(setup), Path())
    preset = None if own.pop("format", None) else own.pop("extends")
    own = merged(own, anchored(nested(overrides or {}), Path()))
    if preset is None:
        return _complete(own)
    env = own["env"].get("id") if isinstance(own.get("env"), dict) else None
    if preset == "race" and env:  # its network and batch sizes are for its own camera and car
        preset = remote.PRESETS.get(str(env).partition("://")[0], "gym")
    if is_address(env):
        own = overlaid(remote.FOR_ONE_WORLD, own)
    config = validated(Config, merged((roots or {}).get(preset) or preset_tree(preset), own))
    if preset == "gym" and not config.env.id:
        raise InputError("The gym preset needs an environment: add --env ID.")
    return config


def flattened(setup: str, folder: Path, extending: tuple[Path, ...] = ()) -> Tree:
    """What a file would hold that does the same as `setup`, anywhere and without other files.

    It either `extends` a preset, or has a `format` and is complete.
    """
    if setup in preset_names():
        return {"extends": setup}
    path = path_in(folder, setup)
    if path.is_dir():
        if not (path / CONFIG).is_file():
            raise InputError(f"{path} is a folder, and no run's. Name a preset, a file or a run.")
        path /= CONFIG
    if not path.exists():
        hint = "" if path.suffix else f" {suggestion(setup, preset_names())}"
        raise InputError(f"{path} is neither a preset nor a file.{hint}")
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    if len(extending) == _LONGEST_CHAIN:
        raise InputError(f"{extending[0]} begins a chain of over {_LONGEST_CHAIN} files.")
    tree = anchored(nested(read_toml(path)), path.parent)
    if "format" in tree:
        check_format(tree["format"], path)
        return tree
    if not isinstance(parent := tree.pop("extends", "race"), str):
        raise InputError(f"{path}: extends should be one preset or file, in quotes.")
    return merged(flattened(parent, path.parent, (*extending, path.resolve())), tree)


def config_text(config: Config) -> str:
    """Every setting, so that the file owes nothing to a preset or a default."""
    try:
        text = tomli_w.dumps({"format": FORMAT} | config.model_dump(mode="json", exclude_none=True))
    except TypeError as error:
        raise InputError(
            "A value in a free table, such as env.kwargs, cannot be none: TOML cannot store it."
        ) from error
    if odd := re.search(r"(?m)^.*[\ud800-\udfff].*", text):
        raise InputError(f"A config cannot hold a name that is not Unicode: {odd[0].strip()!a}.")
    if len(text.encode()) > LARGEST_FILE:
        raise InputError(
            f"The config would be over {LARGEST_FILE >> 20} MB. Name folders in place of files."
        )
    return text


def read_stored_config(path: Path) -> Config:
    """The inverse of `config_text`."""
    tree = read_toml(path)
    check_format(tree.pop("format", FORMAT), path)
    try:
        return _complete(anchored(tree, path.parent))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _complete(tree: Tree) -> Config:
    """TOML has no none, so what may be none and is left out is none, whatever its default."""
    optional = [key for key, x in all_fields(Config) if type(None) in get_args(x.annotation)]
    return validated(Config, overlaid(nested(dict.fromkeys(optional)), tree))


def overridden(config: Config | Tree, overrides: Mapping[str, Any]) -> Config:
    tree = config.model_dump(mode="json") if isinstance(config, Config) else config
    return validated(Config, merged(tree, anchored(nested(overrides), Path())))


def merged(base: Tree, changes: Tree) -> Tree:
    """Giving minutes or steps replaces whichever of the two the base has."""
    if any(changes.get(name) is not None for name in _BUDGETS):
        base = {name: value for name, value in base.items() if name not in _BUDGETS}
    return overlaid(base, changes)


def preset_tree(name: str) -> Tree:
    tree = tomllib.loads((_PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    return merged(preset_tree(tree.pop("extends")), tree) if "extends" in tree else tree


def anchored(tree: Tree, folder: Path) -> Tree:
    """Make paths absolute, so that the run can be resumed and evaluated from anywhere."""

    def anchor(path: Any) -> Any:
        is_path = isinstance(path, str | Path) and str(path)
        return str(path_in(folder, path).resolve()) if is_path else path

    def anchor_code(reference: Any) -> Any:
        source, _, name = str(reference).rpartition(":")
        return f"{anchor(source)}:{name}" if source.endswith(".py") else reference

    def anchor_all(paths: Any) -> Any:
        paths = [paths] if isinstance(paths, str | Path) else paths
        if not isinstance(paths, list | tuple):
            return paths
        return [path if names_donkey_scene(path) else anchor(path) for path in paths]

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
        "imitate.teacher": lambda x: x if str(x).startswith("builtin:") else anchor(x),
        "imitate.data": anchor_all,
        **dict.fromkeys(["maps.train", "maps.validation", "maps.test"], anchor_all),
        **dict.fromkeys(["env.id", "network.encoder", "network.waypoints.planner"], anchor_code),
        "sim.race.rewards.custom": anchor_keys,
        "sim.traffic.custom_rewards": anchor_each_code,
        "schedule.*.maps": anchor_all,
        "schedule.*.suite": anchor_suite,
        "schedule.*.overrides": lambda x: visit(nested(x), "") if isinstance(x, dict) else x,
    }

    def visit(branch: Any, key: str) -> Any:
        if change := changes.get(re.sub(r"^schedule\.[^.]+", "schedule.*", key)):
            return change(branch)
        if isinstance(branch, dict):
            return {name: visit(x, f"{key}.{name}".lstrip(".")) for name, x in branch.items()}
        return branch

    return dict(visit(tree, ""))
