"""A suite says which episodes to run and which metrics to read. The built-in ones lie here."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from hairpin.config.base import Settings, Tree, nest, overlay, validate
from hairpin.config.evaluation import MOST_EPISODES
from hairpin.config.maps import is_built_in
from hairpin.config.paths import anchor_paths, names_planner, preset_names
from hairpin.config.toml_files import path_in, read_toml
from hairpin.errors import InputError, prefix_errors, suggest
from hairpin.sharing import FOLDER, redact

_FOLDER = resources.files(__name__)
_LISTS = ("maps", "metrics", "baselines", "among", "require")
ITSELF = "itself"


class CustomMetric(Settings):
    function: str
    """This is a function of a `hairpin.Episode`, as `file.py:name` or `module:name`."""
    higher_is_better: bool | None = None
    """With this, a comparison says `better` or `worse`, and not `higher` or `lower`."""
    meaning: str = ""
    """This is shown beside it."""


class Suite(Settings):
    name: str
    setup: str | None = None
    """A policy that carries no setup gets this one, or by default the one that the maps imply."""
    engine: Literal["episodes", "realism", "open-loop", "tubs"] = "episodes"
    """The metrics come from driven episodes, rollouts scored for realism, plans, or tubs."""
    logged: bool = False
    """The test is against humans: every map needs a log, which `builtin:log` never leaves."""
    maps: tuple[str, ...] = ()
    """These take the place of the policy's test maps."""
    episodes: int | None = Field(None, ge=1, le=MOST_EPISODES)
    """How many episodes to run, as for `--episodes`."""
    config: dict[str, Any] = Field(default_factory=dict)
    """These settings change the policy's setup. Those on the command line win over them."""
    metrics: tuple[str, ...] = ()
    """These metrics are reported, or by default all that the task gives."""
    custom_metrics: dict[str, CustomMetric] = Field(default_factory=dict)
    """Your own metrics, by name: each a function, or a table with `function`, `higher_is_better`
    and `meaning`. They need `--trust-code`, and are always reported."""
    baselines: tuple[str, ...] = ()
    """These policies run the same episodes, to be shown alongside. `builtin:log` needs logs."""
    among: tuple[str, ...] = ()
    """These policies, or `itself`, in turn drive most of the cars. Each gives a row of results."""
    require: tuple[str, ...] = ()
    """These rules must hold, as for `--require`."""
    thresholds: tuple[tuple[str, ...], ...] = ()
    """When nothing is required, the verdict is by the first list whose metrics the task gives."""

    @property
    def rows(self) -> dict[str, str]:
        """Name the row of each of `among`. Records hold the names, so these have no folders."""
        rows: dict[str, str] = {}
        for source in dict.fromkeys(self.among):
            name = redact(source).removeprefix(f"{FOLDER}/").removeprefix("builtin:")
            rows[f"{name} ({len(rows) + 1})" if name in rows else name] = source
        return rows

    @property
    def reported(self) -> tuple[str, ...]:
        """Name the metrics to report, or none if all are to be."""
        return self.metrics and tuple(dict.fromkeys([*self.metrics, *self.custom_metrics]))


def suite_names() -> list[str]:
    files = [file.name for file in _FOLDER.iterdir()]
    return sorted(name.removesuffix(".toml") for name in files if name.endswith(".toml"))


def load_suite(suite: str | Path) -> Suite:
    tree = _read(str(suite), Path(), ())
    with prefix_errors(suite):
        return validate(Suite, tree)


def _read(suite: str, folder: Path, extending: tuple[Path, ...]) -> Tree:
    if suite in suite_names():
        return tomllib.loads((_FOLDER / f"{suite}.toml").read_text("utf-8")) | {"name": suite}
    path = path_in(folder, suite)
    if not path.is_file():
        hint = "" if path.suffix else f" {suggest(suite, suite_names())}"
        raise InputError(f"There is no suite '{path}', built in or as a file.{hint}")
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself.")
    tree = read_toml(path)
    parent = _read(str(tree.pop("extends", "unseen")), path.parent, (*extending, path.resolve()))
    return overlay(parent, {"name": path.stem, **_relative_to(path.parent, tree)})


def _relative_to(folder: Path, tree: Tree) -> Tree:
    """Paths start at the suite's own folder. Values of the wrong type are left to be refused."""

    def anchor(name: Any) -> Any:
        is_path = isinstance(name, str) and name and not name.startswith("builtin:")
        is_module = names_planner(name) and ".py:" not in name
        is_path = is_path and not (is_module or is_built_in(name))
        return str(path_in(folder, name)) if is_path else name

    def anchor_function(metric: Any) -> Any:
        metric = metric if isinstance(metric, dict) else {"function": metric}
        source, _, name = str(metric.get("function")).rpartition(":")
        return (
            metric | {"function": f"{anchor(source)}:{name}"} if source.endswith(".py") else metric
        )

    tree = {key: [x] if key in _LISTS and isinstance(x, str) else x for key, x in tree.items()}
    for key in ("maps", "baselines"):
        if isinstance(tree.get(key), list):
            tree[key] = [anchor(name) for name in tree[key]]
    if isinstance(tree.get("among"), list):
        tree["among"] = [x if x == ITSELF else anchor(x) for x in tree["among"]]
    if "setup" in tree and tree["setup"] not in preset_names():
        tree["setup"] = anchor(tree["setup"])
    if isinstance(custom := tree.get("custom_metrics"), dict):
        tree["custom_metrics"] = {name: anchor_function(x) for name, x in custom.items()}
    if isinstance(tree.get("config"), dict):
        tree["config"] = anchor_paths(nest(tree["config"]), folder)
    return tree
