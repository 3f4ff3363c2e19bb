"""From a preset or TOML file, and overrides, to a validated config."""

import re
import tomllib
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import tomli_w

from hairpin.config.base import Tree, all_fields, flatten, nest, overlay, validate
from hairpin.config.env import FOR_ONE_WORLD, REMOTE_PRESETS, is_address
from hairpin.config.myconfig import read_myconfig
from hairpin.config.paths import PRESETS, anchor_paths, preset_names
from hairpin.config.schema import Config
from hairpin.config.toml_files import LARGEST_FILE, path_in, read_toml
from hairpin.config.trust import check_trust
from hairpin.errors import DamagedError, InputError, suggest
from hairpin.formats import FORMAT, check_format

CONFIG, FACTS = "config.toml", "run.json"
BEST = "best.safetensors"
_BUDGETS = {"minutes", "steps"}
_LONGEST_CHAIN = 16
_LAST_SETTING = "trackers.report"  # of a stored config, in every format
_CUT_SHORT = f"has been cut short: it lacks its last setting, {_LAST_SETTING}"

Setup = str | Path | Tree
"""A setup is a preset, a file, a run folder, or what `resolve_setup` has made of one."""


def load_config(
    setup: Setup,
    overrides: Mapping[str, Any] | None = None,
    roots: Mapping[str, Tree] | None = None,
    *,
    trust_code: bool = False,
) -> Config:
    """Resolve a setup and its overrides to a validated config.

    `overrides` has dotted keys or nested sections, and paths in it start at the working folder.
    `roots` take the place of the presets of their names. A run's config that names code is refused
    without `trust_code`.
    """
    own = dict(setup) if isinstance(setup, dict) else resolve_setup(str(setup), Path(), trust_code)
    preset = None if own.pop("format", None) else own.pop("extends")
    own = _extend(own, anchor_paths(nest(overrides or {}), Path()))
    if preset is None:
        return _complete(own)
    env = own["env"].get("id") if isinstance(own.get("env"), dict) else None
    if preset == "race" and env:  # its network and batch sizes are for its own camera and car
        preset = REMOTE_PRESETS.get(str(env).partition("://")[0], "gym")
    if is_address(env):
        own = overlay(FOR_ONE_WORLD, own)
    config = validate(Config, _extend((roots or {}).get(preset) or preset_tree(preset), own))
    if preset == "gym" and not config.env.id:
        raise InputError("The gym preset needs an environment: add --env ID.")
    return config


def resolve_setup(setup: str, folder: Path, trust_code: bool = False) -> Tree:
    """Return what one file would hold that does the same as `setup`, from any folder.

    It either `extends` a preset, or has a `format` and is complete.
    """
    return reduce(_extend, _chain(setup, folder, trust_code))


def typed_settings(setup: str | Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Give, by dotted key, what the user's own files and flags set over a preset or a run."""
    _, *files = _chain(str(setup), Path(), trust_code=True)
    return dict(flatten(reduce(overlay, [*files, nest(overrides)])))


def _chain(
    setup: str, folder: Path, trust_code: bool, extending: tuple[Path, ...] = ()
) -> list[Tree]:
    """List a preset or a stored config, and then the files that extend it."""
    if setup in preset_names():
        return [{"extends": setup}]
    path = path_in(folder, setup)
    if is_folder := path.is_dir():
        if not (path / CONFIG).is_file():
            raise InputError(f"{path} is a folder, and no run's. Name a preset, a file or a run.")
        path /= CONFIG
    if not path.exists():
        hint = "" if path.suffix else f" {suggest(setup, preset_names())}"
        raise InputError(f"{path} is neither a preset nor a file.{hint}")
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    if len(extending) == _LONGEST_CHAIN:
        raise InputError(f"{extending[0]} begins a chain of over {_LONGEST_CHAIN} files.")
    tree = read_myconfig(path) if path.suffix.lower() == ".py" else read_toml(path)
    tree = anchor_paths(nest(tree), path.parent)
    if "format" in tree or is_folder or (path.name == CONFIG and path.with_name(FACTS).exists()):
        check_format(tree.setdefault("format", FORMAT), path)
        if _is_cut_short(tree):
            raise DamagedError(f"{path} {_CUT_SHORT}.")
        check_trust(tree, path, trust_code)
        # A run may be somebody else's, and so may the project that it was uploaded to.
        if isinstance(trackers := tree.get("trackers"), dict):
            trackers["wandb"] = ""
        return [tree]
    if not isinstance(parent := tree.pop("extends", "race"), str):
        raise InputError(f"{path}: extends should be one preset or file, in quotes.")
    return [*_chain(parent, path.parent, trust_code, (*extending, path.resolve())), tree]


def _extend(base: Tree, changes: Tree) -> Tree:
    """A value given under `sim` also replaces the one that `base` has for training or validation.

    Episodes keep their lengths there, which are chosen for the learner and not for the car.
    """
    for purpose in ("training", "validation"):
        if isinstance(section := base.get(purpose), dict) and "sim" in section:
            base = base | {purpose: section | {"sim": _unset(section["sim"], changes.get("sim"))}}
    return merge_settings(base, changes)


def _unset(values: Any, given: Any) -> Any:
    if not (isinstance(values, dict) and isinstance(given, dict)):
        return values
    names, aliases = set(given) - {"ticks"}, {"frame_skip", "action_repeat"}
    names |= aliases if names & aliases else set()
    return {
        name: _unset(value, given.get(name))
        for name, value in values.items()
        if isinstance(value, dict) or name not in names
    }


def config_text(config: Config) -> str:
    """Write every setting as TOML, so that the file owes nothing to a preset or a default."""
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
    """Read a file that `config_text` has filled."""
    tree = read_toml(path)
    check_format(tree.pop("format", FORMAT), path)
    cut = f"{path} {_CUT_SHORT}." if _is_cut_short(tree) else ""
    try:
        config = _complete(anchor_paths(tree, path.parent))
    except InputError as error:
        raise InputError(f"{path}: {error} {cut}".rstrip()) from error
    if cut:
        raise DamagedError(cut)
    return config


def _is_cut_short(stored: Tree) -> bool:
    """A cut at the end of a line leaves valid TOML, in which defaults would fill the gap."""
    return _LAST_SETTING not in dict(flatten(stored))


def _complete(tree: Tree) -> Config:
    """TOML has no none, so what may be none and is left out is none, whatever its default."""
    optional = [key for key, x in all_fields(Config) if type(None) in get_args(x.annotation)]
    return validate(Config, overlay(nest(dict.fromkeys(optional)), tree))


def apply_overrides(config: Config | Tree, overrides: Mapping[str, Any]) -> Config:
    """Apply overrides to a config, or to the complete settings that a checkpoint holds."""
    tree = config.model_dump(mode="json") if isinstance(config, Config) else config
    return _complete(merge_settings(tree, anchor_paths(nest(overrides), Path())))


def merge_settings(base: Tree, changes: Tree) -> Tree:
    """Giving minutes or steps replaces whichever of the two the base has."""
    if any(changes.get(name) is not None for name in _BUDGETS):
        base = {name: value for name, value in base.items() if name not in _BUDGETS}
    return overlay(base, changes)


def preset_tree(name: str) -> Tree:
    tree = tomllib.loads((PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    return merge_settings(preset_tree(tree.pop("extends")), tree) if "extends" in tree else tree
