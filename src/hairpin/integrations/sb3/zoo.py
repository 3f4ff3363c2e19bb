"""The `config.yml` in which RL Zoo notes the wrappers that a model learnt behind."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from gymnasium import spaces

from hairpin.errors import InputError

CONFIG = "config.yml"
_LARGEST_FILE, _MOST_STACKED = 2**20, 1024
_KEYS = {"n_timesteps", "policy", "env_wrapper", "vec_env_wrapper", "frame_stack", "normalize"}
# These change rewards, logs, noise or the end of an episode, and nothing that a policy relies on.
_HARMLESS = {
    *("ActionNoiseWrapper", "DelayedRewardWrapper", "DoneOnSuccessWrapper", "Monitor"),
    *("RecordEpisodeStatistics", "TimeLimit", "TruncatedOnSuccessWrapper", "VecMonitor"),
}
_HISTORIES = {"HistoryWrapper": None, "HistoryWrapperObsDict": "observation"}  # by what they extend


@dataclass(frozen=True)
class Wrappers:
    file: Path | None = None
    normalises: bool | None = None
    """This says whether the model learnt under `VecNormalize`, if that is known."""
    frames: int = 1
    stacks_normalised: bool = True
    """Frames are stacked after `VecNormalize`, so that the zeros of an empty stack are means."""
    horizon: int = 0
    """A history has this many observations and actions."""
    history_key: str | None = None
    lacking: tuple[str, ...] = ()
    """These are the names of wrappers whose code Hairpin does not have."""

    @property
    def stacks(self) -> bool:
        return not self.lacking and (self.frames > 1 or self.horizon > 0)

    def unwrap(self, key: str | None, box: spaces.Space[Any], actions: int) -> spaces.Box:
        """Return what the environment itself gave, for an observation with any channels last."""
        *rest, depth = box.shape or (1,)
        depth, spare = divmod(depth, self.frames)
        if self.horizon and key == self.history_key:
            depth, more = divmod(depth - self.horizon * actions, self.horizon)
            spare += more + len(rest)
        if spare or depth < 1:
            raise InputError(f"the wrappers in {self.file} cannot have made its {box.shape}")
        if box.dtype == np.uint8:
            return spaces.Box(0, 255, (*rest, depth), np.uint8)
        return spaces.Box(-np.inf, np.inf, (*rest, depth))


class _PlainLoader(yaml.SafeLoader):
    """The Zoo dumps Python objects. Each is read as its plain arguments, or else as its name."""


def _construct_plainly(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.SequenceNode):
        arguments = loader.construct_sequence(node, deep=True)
        return dict(*arguments) if tag.endswith(".OrderedDict") else arguments
    return tag.partition(":")[2]


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _construct_plainly)


def read_wrappers(model: Path) -> Wrappers:
    """Read the config that belongs to a zip, if there is one."""
    folder, found = model.parent, [model.with_suffix("") / CONFIG, model.with_name(CONFIG)]
    if model.stem == "best_model" or model.stem.endswith("_steps"):
        # Their config's folder is named after the environment.
        found += named if len(named := sorted(folder.glob(f"*/{CONFIG}"))) == 1 else []
    for file in filter(Path.is_file, found):
        if file.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{file} has over {_LARGEST_FILE >> 20} MB")
        try:
            tree = yaml.load(file.read_bytes(), _PlainLoader)
            if isinstance(tree, dict) and _KEYS & tree.keys():  # or it is another program's
                return _interpret(file, tree)
        except (yaml.YAMLError, AttributeError, RecursionError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200].rstrip(".")
            raise InputError(f"{file} is damaged, or not RL Zoo's: {cause}") from error
    return Wrappers()


def _interpret(file: Path, tree: dict[str, Any]) -> Wrappers:
    # A file that is written by hand may name a wrapper alone.
    is_whole = "normalize" in tree or "n_timesteps" in tree
    found = Wrappers(file, bool(tree.get("normalize")) if is_whole else None)
    if tree.get("frame_stack"):
        found = replace(found, frames=_count(tree["frame_stack"], "frame_stack"))
    for name, options in (*_listed(tree.get("env_wrapper")), *_listed(tree.get("vec_env_wrapper"))):
        module, _, kind = name.rpartition(".")
        if kind in _HISTORIES and module in ("rl_zoo3.wrappers", "utils.wrappers", ""):
            if not found.horizon:
                horizon = _count(options.get("horizon", 2), "horizon")
                found = replace(found, horizon=horizon, history_key=_HISTORIES[kind])
                continue
        elif kind == "VecFrameStack" and found.frames == 1:
            frames = _count(options.get("n_stack"), "n_stack")
            found = replace(found, frames=frames, stacks_normalised=False)
            continue
        if kind not in _HARMLESS:
            found = replace(found, lacking=(*found.lacking, name[:200]))
    return found


def _listed(entry: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Give each wrapper's name and arguments. There may be one or a list, with or without any."""
    for each in entry if isinstance(entry, list) else [entry] if entry else []:
        for name, options in each.items() if isinstance(each, dict) else [(each, None)]:
            if not isinstance(name, str):
                raise TypeError("a wrapper has no name")
            yield name, options or {}


def _count(value: Any, name: str) -> int:
    if not (isinstance(value, int | float) and value in range(1, _MOST_STACKED + 1)):
        raise ValueError(f"{name} should be a whole number from 1 to {_MOST_STACKED}")
    return int(value)
