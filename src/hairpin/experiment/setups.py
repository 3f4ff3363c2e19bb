"""From a preset or TOML file, and overrides, to a validated config."""

import re
import tomllib
from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from hairpin.envs.address import is_address
from hairpin.errors import InputError, suggestion
from hairpin.experiment import remote
from hairpin.experiment.config import Config
from hairpin.maps.donkey import names_donkey_scene
from hairpin.settings import Tree, nested, overlaid, validated

_PRESETS = resources.files("hairpin.experiment") / "presets"
_BUDGETS = {"minutes", "steps"}
_LARGEST_FILE = 2**20


def preset_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _PRESETS.iterdir())


def load_config(
    setup: str | Path,
    overrides: Mapping[str, Any] | None = None,
    roots: Mapping[str, Tree] | None = None,
) -> Config:
    """`overrides` has dotted keys or nested sections. Paths in it start at the working folder.

    `roots` take the place of the presets of their names.
    """
    preset, own = _read_setup(str(setup), Path(), ())
    own = merged(own, anchored(nested(overrides or {}), Path()))
    env = own["env"].get("id") if isinstance(own.get("env"), dict) else None
    if preset == "race" and env:  # its network and batch sizes are for its own camera and car
        preset = remote.PRESETS.get(str(env).partition("://")[0], "gym")
    if is_address(env):
        own = overlaid(remote.FOR_ONE_WORLD, own)
    config = validated(Config, merged((roots or {}).get(preset) or preset_tree(preset), own))
    if preset == "gym" and not config.env.id:
        raise InputError("The gym preset needs an environment: add --env ID.")
    return config


def flattened(setup: str, folder: Path) -> Tree:
    """What a file would hold that does the same as `setup`, anywhere and without other files."""
    preset, own = _read_setup(setup, folder, ())
    return {"extends": preset, **own}


def overridden(config: Config | Tree, overrides: Mapping[str, Any]) -> Config:
    tree = config.model_dump(mode="json") if isinstance(config, Config) else config
    return validated(Config, merged(tree, anchored(nested(overrides), Path())))


def merged(base: Tree, changes: Tree) -> Tree:
    """Giving minutes or steps replaces whichever of the two the base has."""
    if any(changes.get(name) is not None for name in _BUDGETS):
        base = {name: value for name, value in base.items() if name not in _BUDGETS}
    return overlaid(base, changes)


def read_toml(path: Path) -> Tree:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise InputError(f"{path} is over 1 MB, too large for a config.")
        is_utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
        return tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def preset_tree(name: str) -> Tree:
    tree = tomllib.loads((_PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    return merged(preset_tree(tree.pop("extends")), tree) if "extends" in tree else tree


def _read_setup(setup: str, folder: Path, extending: tuple[Path, ...]) -> tuple[str, Tree]:
    """The preset at the root of a chain of `extends`, and what the files add to it."""
    if setup in preset_names():
        return setup, {}
    path = folder / Path(setup).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a preset, or a file such as its config.toml.")
    if not path.exists():
        hint = "" if path.suffix else f" {suggestion(setup, preset_names())}"
        raise InputError(f"{path} is neither a preset nor a file.{hint}")
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    tree = read_toml(path)
    parent = str(tree.pop("extends", "race"))
    preset, inherited = _read_setup(parent, path.parent, (*extending, path.resolve()))
    return preset, merged(inherited, anchored(tree, path.parent))


def anchored(tree: Tree, folder: Path) -> Tree:
    """Make paths absolute, so that the run can be resumed and evaluated from anywhere."""

    def anchor(path: Any) -> Any:
        is_path = isinstance(path, str | Path) and str(path)
        return str((folder / Path(path).expanduser()).resolve()) if is_path else path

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
