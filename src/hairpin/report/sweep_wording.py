"""What a sweep found, in words. A sweep is given as its summary."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from hairpin.report import wording
from hairpin.report.wording import (
    amount,
    change,
    change_interval,
    counted,
    metric_title,
    p_value,
    setting,
)

Sweep = Mapping[str, Any]

_HEADLINES = {"better": "Better", "worse": "Worse", "unclear": "No clear gain"}
_STATES = {"better": "pass", "worse": "fail", "unclear": "inconclusive"}


def headline(sweep: Sweep) -> tuple[str, str]:
    """And the kind of verdict that it is."""
    if not sweep["finished"]:
        return "Not finished", "none"
    if not sweep["champion"]:
        return "No champion", "fail"
    if sweep["test"]["error"]:
        return "Not tested", "fail"
    if gaps(sweep):
        return "Inconclusive", "inconclusive"
    outcome = sweep["test"]["outcome"]
    return _HEADLINES.get(outcome, "Not compared"), _STATES.get(outcome, "none")


def conclusion(sweep: Sweep) -> list[str]:
    return [f"Trials: {tally(sweep)}.", finding(sweep), *gaps(sweep), *notes(sweep)]


def tally(sweep: Sweep) -> str:
    states = Counter(trial["state"] for trial in sweep["trials"])
    states["not begun"] = sweep["planned"] - len(sweep["trials"])
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common() if count)


def finding(sweep: Sweep) -> str:
    test, metric = sweep["test"], sweep["metric"]
    if not sweep["finished"]:
        return "A champion is named once the leaders have been retrained on fresh seeds."
    if not sweep["champion"]:
        runs = [run for each in sweep["finals"] for run in each["runs"]] or sweep["trials"]
        error = next(filter(None, (run["error"] for run in runs)), "")
        return f"No run came through. The first to fail said: {gist(error)}"
    if test["error"]:
        return f"The champion's test failed. {gist(test['error'])}"
    champion = f"Trial {sweep['champion_trial']}"
    if test["outcome"] is None:
        return f"{champion} is the champion, but the unswept setup gave no {metric} to compare."
    found = test["comparison"]["metrics"][metric]
    return (
        f"{metric_title(metric)} is {amount(found['b'], metric)} with the settings of "
        f"{champion.lower()} and {amount(found['a'], metric)} unswept, {_scope(sweep)}. The "
        f"difference is {change(found['difference'], metric)} (95\N{NO-BREAK SPACE}% interval: "
        f"{change_interval(found, metric)}, {p_value(found['p'])})."
    )


def _scope(sweep: Sweep) -> str:
    tested = sweep["test"]["champion"]
    kind = "map" if tested["seen_maps"] else "unseen map"
    where = f" on {counted(tested['maps'], kind)}" if tested["maps"] else ""
    return f"in {counted(tested['episodes'], 'test episode')}{where}"


def gaps(sweep: Sweep) -> list[str]:
    if not (test := sweep["test"]) or test["error"]:
        return []
    return wording.gaps(test["comparison"] or test["champion"])


def notes(sweep: Sweep) -> list[str]:
    if not (test := sweep["test"]) or test["error"]:
        return []
    found = wording.notes(test["comparison"] or test["champion"])
    if test["outcome"] == "unclear":
        found.append("The interval holds 0, so the sweep is not shown to have changed anything.")
    if test["comparison"] and min(len(test["comparison"][side]) for side in "ab") == 1:
        found.append("With one run a side, the interval leaves out the luck of the training seed.")
    sides = {sweep["champion_trial"]: "the champion's", None: "the unswept setup's"}
    for entrant in (each for each in sweep["finals"] if each["trial"] in sides):
        if 0 < (failed := sum(x["state"] == "failed" for x in entrant["runs"])) < sweep["seeds"]:
            found.append(
                f"Of {sides[entrant['trial']]} {sweep['seeds']} runs in the finals, {failed} "
                "failed. The test has only the others, and so flatters those settings."
            )
    if test["earlier_tests"]:
        found.append(
            f"{counted(test['earlier_tests'], 'other champion')} of this sweep had the same test "
            "before. Choosing among them by it would flatter the figure."
        )
    return found


def gist(error: str) -> str:
    return error.partition("\n")[0]


def searched(parameter: Mapping[str, Any]) -> str:
    if "choices" in parameter:
        return ", ".join(map(setting, parameter["choices"]))
    scale = ", log scale" if parameter.get("log") else ""
    return f"{setting(parameter['low'])} to {setting(parameter['high'])}{scale}"
