"""The base of every layer's settings type, and its error messages."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from pydantic.fields import FieldInfo

from hairpin.errors import InputError


class Settings(BaseModel):
    """Settings are frozen and validated. The manual shows the string under each field."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _has_no_switch_for_a_number(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        value = validate(given)
        if _took_switch_for_number(given, value):
            raise ValueError("a number is needed, not true or false")
        return value


def _took_switch_for_number(given: Any, value: Any) -> bool:
    if isinstance(given, dict) and isinstance(value, dict):
        return any(_took_switch_for_number(given.get(key), x) for key, x in value.items())
    if isinstance(given, list | tuple) and isinstance(value, list | tuple):
        return any(map(_took_switch_for_number, given, value))
    return isinstance(given, bool) and not isinstance(value, bool)


Tree = dict[str, Any]
_PROBLEMS_SHOWN, _LONGEST_KEY, _MOST_SECTIONS = 5, 120, 32
_QUOTER = reprlib.Repr()
_QUOTER.maxstring = _QUOTER.maxother = 120
_Model = TypeVar("_Model", bound=Settings)


def validate(model: type[_Model], values: Mapping[str, Any]) -> _Model:
    """Build settings from users' values, or raise InputError naming the keys that are wrong."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_explain(model, problem) for problem in error.errors()[:_PROBLEMS_SHOWN]]
        if (more := error.error_count() - _PROBLEMS_SHOWN) > 0:
            problems.append(f"There are {more:,} more problems.")
        raise InputError(" ".join(dict.fromkeys(problems))) from error


def nest(overrides: Mapping[str, Any]) -> Tree:
    """Turn dotted keys into sections."""
    tree: Tree = {}
    for key, value in overrides.items():
        *sections, name = key.split(".")
        if len(sections) > _MOST_SECTIONS:
            raise InputError(f"The key {_QUOTER.repr(key)} nests more than {_MOST_SECTIONS} deep.")
        branch = {name: value}
        for section in reversed(sections):
            branch = {section: branch}
        tree = overlay(tree, branch)
    return tree


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value in a tree of sections, under its dotted key."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def value_at(tree: Mapping[str, Any], key: str) -> Any:
    """Return the value under a dotted key, or None if there is none."""
    value: Any = tree
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def overlay(base: Tree, changes: Tree) -> Tree:
    tree = dict(base)
    for name, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(name), dict)
        tree[name] = overlay(base[name], value) if both_sections else value
    return tree


def all_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every setting under `model`, by its dotted key."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from all_fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key, given = ".".join(map(str, problem["loc"]))[:_LONGEST_KEY], problem["input"]
    if problem["type"] == "extra_forbidden":
        while isinstance(given, dict) and given:
            name, given = next(iter(given.items()))
            key = f"{key}.{name}"[:_LONGEST_KEY]
        if (nearest := _nearest_key(model, key)) == key:
            return f"Give '{key}' as one dotted key, or as sections without any dots."
        return f"There is no setting '{key}'. Did you mean '{nearest}'?"
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"]).removesuffix(".")
        return f"{key}: {cause}.".removeprefix(": ").replace("?.", "?")
    if problem["type"] == "model_type":
        return f"{key} is a section, and cannot be set to {_QUOTER.repr(given)}."
    return f"{key} {problem['msg'].removeprefix('Input ')}, not {_QUOTER.repr(given)}."


def _nearest_key(model: type[BaseModel], key: str) -> str:
    def similarity(known: str) -> float:
        names = key.rpartition(".")[2], known.rpartition(".")[2]
        return SequenceMatcher(None, key, known).ratio() + SequenceMatcher(None, *names).ratio()

    return max((known for known, _ in all_fields(model)), key=similarity)
