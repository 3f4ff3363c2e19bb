"""From a sweep file to a checked plan. All input is checked before anything is written."""

import logging
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from hairpin.config.base import Tree, nest, validate
from hairpin.config.command_line import train_command
from hairpin.config.env import EnvSettings
from hairpin.config.loading import apply_overrides, config_text, merge_settings, resolve_setup
from hairpin.config.paths import anchor_paths, preset_names
from hairpin.config.schema import Config
from hairpin.config.sweep import SweepSettings
from hairpin.config.toml_files import read_toml
from hairpin.config.trust import named_code
from hairpin.distributed.cores import available_cores
from hairpin.errors import InputError, prefix_errors
from hairpin.evaluation.metrics import METRICS, check_metric
from hairpin.evaluation.scenes import validation_maps
from hairpin.policy.devices import find_device
from hairpin.policy.scripted import builtin_policy
from hairpin.sharing import redact, redact_text, without_secrets
from hairpin.sweeps.space import Params, Space, read_parameters
from hairpin.sweeps.trial import make_scorer
from hairpin.training.resolve import load_warm_start, resolve_config

logger = logging.getLogger("hairpin")

_MOST_PARALLEL = 8  # with more at once, the sampler has too few results to go by
# Nobody watches a trial, and these would take longer than a short one does. Without a report or
# a test of its own, no run sees the test maps before the champion is chosen.
_SWITCHED_OFF = nest(
    {"background.mode": "off", "trackers.report": False, "test.scene": None, "test.require": []}
)


@dataclass(frozen=True)
class Plan:
    file: Path
    settings: SweepSettings
    preset: str | None
    """The setup extends this. A stored config extends none."""
    given: Tree
    """This is all that the user's files and flags set."""
    changes: Tree
    """These turn the setup that the sweep's file names into the unswept one."""
    setup: Tree
    """This is the setup as one file that needs no other, less its secrets, paths and code."""
    shared_overrides: Tree
    """Every run lays these over `setup`."""
    unswept: Config
    space: Space
    trust_code: bool

    @cached_property
    def unswept_tree(self) -> Tree:
        return self.unswept.model_dump(mode="json")

    @property
    def final_runs(self) -> int:
        return (min(self.settings.leaders, self.space.trials) + 1) * self.settings.seeds

    @property
    def episodes(self) -> int:
        usual = self.unswept.validation
        return self.settings.episodes or min(usual.screen, usual.episodes)

    @property
    def is_exclusive(self) -> bool:
        """Say whether any run has an environment that others cannot open meanwhile."""
        searched = (EnvSettings(id=each.get("env.id")) for each in self._choices)
        return any(env.capabilities.is_exclusive for env in (self.unswept.env, *searched))

    @property
    def parallel(self) -> int:
        cores = (self.unswept.threads or 1) * self.unswept.workers
        usual = 1 if self.is_exclusive else min(max(available_cores() // cores, 1), _MOST_PARALLEL)
        return self.settings.parallel or usual

    @cached_property
    def trusted(self) -> list[str] | None:
        """List the code that the user's own file and flags name, or None if all is trusted."""
        trees = [self.unswept_tree, *(_anchor(each, self.file) for each in self._choices)]
        return None if self.trust_code else [code for tree in trees for code in named_code(tree)]

    def overrides(self, params: Params, draw: int = 0) -> Tree:
        """Give a run's changes to `setup`. Each `draw` from 1 has a seed that no trial has."""
        overrides = merge_settings(
            self.shared_overrides, _anchor(self.space.resolve(params), self.file)
        )
        if draw:
            searched = self.space.parameters.get("seed")
            used = [self.unswept.seed, *(searched.extremes if searched else ())]
            overrides["seed"] = (int(max(used)) + draw) % 2**32
        return overrides

    def command(self, params: Params) -> str:
        """Give the command that trains these settings outside the sweep, without its secrets."""
        setup = self.settings.setup
        source = setup if setup in preset_names() else self.file.parent / Path(setup).expanduser()
        changes = merge_settings(self.changes, _anchor(self.space.resolve(params), self.file))
        return train_command(source, without_secrets(changes), self.trust_code)

    def redact(self, text: str) -> str:
        """Copy a message without any run's secrets or absolute paths."""
        return redact_text(text, [self.unswept_tree, *self._choices])

    def pin(self, unswept: Config, kept: Tree) -> "Plan":
        """Make the plan for a config that differs from today's preset by the values `kept`."""
        setup, private = _split_private(tomllib.loads(config_text(unswept)))
        changes = merge_settings(kept, self.changes)
        return replace(
            self, setup=setup, shared_overrides=private, changes=changes, unswept=unswept
        )

    def check_files(self) -> None:
        """Do the slower checks, which also compile the simulator once for all the runs."""
        find_device(self.unswept.device)
        config = apply_overrides(self.unswept, {"evaluation.episodes": 1})
        scenes = validation_maps(config.maps) if config.env.capabilities.takes_maps else ()
        make_scorer(builtin_policy("random"), config, scenes, 0).check([self.settings.metric])
        for choice in self._choices:
            for key in choice.keys() & {"warm_start", "maps.train", "maps.validation"}:
                with prefix_errors(f"parameters.{key}"):
                    config = apply_overrides(self.unswept, _anchor(choice, self.file))
                    load_warm_start(config, self.trust_code)
                    if key != "warm_start":
                        validation_maps(config.maps)

    def announce(self, folder: Path) -> None:
        trials, points = self.space.trials, self.space.size
        message = "Sweeping in %s. Trials: %d, then runs in the finals: up to %d. At once: %d."
        logger.info(message, folder, trials, self.final_runs, self.parallel)
        if points < self.settings.trials:
            logger.info("There are only %d points to try, and none is tried twice.", points)
        elif points > trials and self.settings.sampler == "grid":
            logger.warning("The grid has %d points, more than there are trials.", points)

    @cached_property
    def _choices(self) -> list[Tree]:
        return [{key: x} for key, each in self.space.parameters.items() for x in each.choices or ()]


def load_plan(
    file: str | Path, overrides: Mapping[str, Any], trust_code: bool = False, **flags: Any
) -> Plan:
    """Read a sweep file. `overrides` are added to its `config`, and `flags` replace other keys."""
    path = Path(file).expanduser()
    tree = read_toml(path) | {name: x for name, x in flags.items() if x is not None}
    with prefix_errors(str(path)):
        if not isinstance(tree.get("storage", ""), str):
            raise InputError("storage should be a URL, in quotes.")  # which is not repeated here
        settings = validate(SweepSettings, tree)
        check_metric(settings.metric)
        if METRICS[settings.metric].higher_is_better is None:
            raise InputError(f"No {settings.metric} is better than another. Choose another metric.")
        setup = resolve_setup(settings.setup, path.parent, trust_code)
        own = settings.model_dump(include={"minutes", "steps", "warm_start"}, exclude_none=True)
        changes = merge_settings(_anchor(settings.config, path), _anchor(own, path))
        changes = merge_settings(changes, anchor_paths(nest(overrides), Path()))
        given = merge_settings(
            {k: x for k, x in setup.items() if k not in ("extends", "format")}, changes
        )
        # As in `train`, some setups depend on the run that they learn from.
        inputs = setup, merge_settings(_SWITCHED_OFF, changes)
        unswept, _ = resolve_config(*inputs, trust_code)
        if unswept.threads is None:
            changes["threads"] = 1  # side by side, runs use the cores better than threads do
            unswept = apply_overrides(unswept, {"threads": 1})
        config_text(unswept)  # refuses now what could not be saved later
        public, private = _split_private(setup)
        shared = merge_settings(private, merge_settings(_SWITCHED_OFF, changes))
        trees = given, changes, public, shared
        space = Space(read_parameters(settings, partial(_configure, unswept, path)), settings)
        plan = Plan(path, settings, setup.get("extends"), *trees, unswept, space, trust_code)
        if plan.is_exclusive and plan.parallel > 1:
            raise InputError("Runs cannot share a remote simulator, so parallel must be 1.")
        return plan


def _configure(unswept: Config, file: Path, values: Tree) -> Tree:
    return apply_overrides(unswept, _anchor(values, file)).model_dump(mode="json")


def _anchor(values: Mapping[str, Any], file: Path) -> Tree:
    """Turn dotted keys into sections, and start paths at the folder of the sweep's file."""
    return anchor_paths(nest(values), file.parent)


def _split_private(tree: Tree, prefix: str = "") -> tuple[Tree, Tree]:
    """Split settings into those that may lie in the sweep's folder, and the others."""
    public: Tree = {}
    private: Tree = {}
    for name, value in tree.items():
        if redact({name: value}) == {name: value} and not named_code({prefix + name: value}):
            public[name] = value
        elif isinstance(value, dict) and isinstance(without_secrets(value, name), dict):
            public[name], private[name] = _split_private(value, f"{prefix}{name}.")
        else:
            private[name] = value
    return public, private
