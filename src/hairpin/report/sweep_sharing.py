"""A sweep's summary without its secrets and absolute paths."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hairpin.report.sweep_wording import Sweep
from hairpin.report.wording import setting
from hairpin.sharing import shareable, shareable_command, shareable_text


def shareable_sweep(sweep: Sweep, config: Mapping[str, Any], paths: Iterable[Path]) -> Sweep:
    """`config` is the unswept one. Choices that would then read alike are numbered."""
    parameters, paths = sweep["parameters"], list(paths)
    labels = {key: _labels(key, each.get("choices", [])) for key, each in parameters.items()}
    private = [config, *({k: x} for k, each in parameters.items() for x in each.get("choices", []))]

    def value(key: str, given: Any) -> Any:
        return labels[key].get(json.dumps(given), _shareable(key, given))

    def parameter(key: str, searched: Mapping[str, Any]) -> dict[str, Any]:
        if "choices" not in searched:
            return dict(searched)
        choices = [value(key, each) for each in searched["choices"]]
        return {**searched, "choices": choices, "unswept": value(key, searched["unswept"])}

    def cleaned(part: Any, name: str = "") -> Any:
        if name == "params":
            return {key: value(key, x) if labels[key] else x for key, x in part.items()}
        if isinstance(part, dict):
            return {key: cleaned(each, key) for key, each in part.items()}
        if isinstance(part, list):
            return [cleaned(each, name) for each in part]
        if isinstance(part, str) and name in ("error", "notes", "gaps"):
            return shareable_text(part, private, paths)
        if isinstance(part, str) and name == "command":
            return shareable_command(part, private)
        return shareable(part)

    rest = cleaned({key: each for key, each in sweep.items() if key != "parameters"})
    return {**rest, "parameters": {key: parameter(key, each) for key, each in parameters.items()}}


def _shareable(key: str, value: Any) -> Any:
    return shareable({key: value})[key]


def _labels(key: str, choices: list[Any]) -> dict[str, Any]:
    shown = [_shareable(key, each) for each in choices]
    if len(set(map(json.dumps, shown))) < len(set(map(json.dumps, choices))):
        shown = [f"{setting(each)} ({number})" for number, each in enumerate(shown, 1)]
    return dict(zip(map(json.dumps, choices), shown, strict=True))
