"""Warnings that the curves and metrics of a run give grounds for."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hairpin.arrays import Floats
from hairpin.report.curves import Curve
from hairpin.report.wording import Summary, amount, plural

Curves = Mapping[str, Curve]

_FEWEST_UPDATES = 10
_USUAL_KL, _FAR_OVER, _OFTEN = 0.02, 3, 0.2
_COLLAPSED = 0.1  # of the randomness at the start
_WALKING_SPEED = 1.5  # m/s
_GOOD_SUCCESS, _REAL_DROP, _REAL_GAP = 0.9, 0.15, 0.03


class Advice(NamedTuple):
    title: str
    text: str


def advise(curves: Curves, config: Mapping[str, Any], summary: Summary | None) -> list[Advice]:
    found = [
        summary and standing_still(summary),
        summary and generalisation_gap(summary),
        return_without_success(curves) or relapse(curves, config["algorithm"]),
        no_learning(curves),
        collapsed_entropy(curves, config["network"]["distribution"] == "beta"),
        large_updates(curves, config["ppo"]["target_kl"]),
        failed_jobs(curves),
        skipped_jobs(curves),
    ]
    return [each for each in found if isinstance(each, Advice)]


def large_updates(curves: Curves, target: float | None) -> Advice | None:
    if (curve := _long_enough(curves, "train/approx_kl")) is None:
        return None
    over = curve.values > _FAR_OVER * (target or _USUAL_KL)
    if over.mean() < _OFTEN:
        return None
    limit = f"the target of {target:g}" if target else f"the usual {_USUAL_KL:g}"
    return Advice(
        "Updates change the policy too much",
        f"The KL divergence was over {_FAR_OVER} times {limit} in {over.sum():,} of "
        f"{len(over):,} updates, and reached {curve.values.max():.2g}. Lower ppo.learning_rate "
        f"or ppo.epochs{'' if target else ', or set ppo.target_kl'}.",
    )


def collapsed_entropy(curves: Curves, beta: bool) -> Advice | None:
    """Certainty is no fault in a policy that succeeds, nor one that comes late in a run."""
    if (curve := _long_enough(curves, "train/entropy_loss")) is None:
        return None
    entropy = -curve.values
    # A continuous entropy has no zero to fall to, so it is the spread of actions that is compared.
    if "train/std" in curves:
        curve = curves["train/std"]
        randomness = curve.values
    else:
        randomness = np.exp(entropy / 2) if beta else entropy
    low = randomness < _COLLAPSED * randomness[0]
    if not low[-1]:
        return None
    step, success = curve.steps[low.argmax()], curves.get("rollout/success_rate")
    harmless = success.values[-1] >= _GOOD_SUCCESS if success else step > curve.steps[-1] / 2
    if harmless:
        return None
    return Advice(
        "Exploration has collapsed",
        f"By step {step:,.0f} the policy had lost nine tenths of its randomness (entropy went "
        f"from {entropy[0]:z.2f} to {entropy[-1]:z.2f}), so it has stopped trying anything new. "
        "Raise ppo.entropy_weight, or lower ppo.learning_rate.",
    )


def return_without_success(curves: Curves) -> Advice | None:
    for success, returns in _success_and_return(curves):
        if (peak := _peak_before_drop(success)) is None:
            continue
        then, now = np.interp(success.steps[[peak, -1]], *returns)
        if now - then > 0.02 * abs(then):
            return Advice(
                "Return is rising while success falls",
                f"{_drop(success, peak)}, while return rose from {amount(then, 'return')} to "
                f"{amount(now, 'return')}. The rewards pay for something other than succeeding, "
                "often speed. Make failure cost more.",
            )
    return None


def relapse(curves: Curves, algorithm: str) -> Advice | None:
    section = "ppo" if algorithm == "residual" else algorithm
    for success, _ in _success_and_return(curves):
        if (peak := _peak_before_drop(success)) is not None:
            return Advice(
                "It has got worse since its best",
                f"{_drop(success, peak)}. A lower {section}.learning_rate often steadies it.",
            )
    return None


def no_learning(curves: Curves) -> Advice | None:
    curve, success = _long_enough(curves, "rollout/ep_rew_mean"), curves.get("rollout/success_rate")
    if curve is None or (success and success.values[-1] >= _GOOD_SUCCESS):
        return None
    early, *_, late = np.array_split(curve.values, 4)
    if late.mean() > early.mean() + late.std():
        return None
    return Advice(
        "Return has not improved",
        f"It averaged {amount(early.mean(), 'return')} in the first quarter of training and "
        f"{amount(late.mean(), 'return')} in the last. Unless the policy was good from the start, "
        "train for longer, and check that the rewards tell good actions from bad.",
    )


def generalisation_gap(summary: Summary) -> Advice | None:
    """Warn when the difference exceeds its own margin, by Newcombe's rule for two intervals."""
    familiar = (summary.get("training_maps") or {"metrics": {}})["metrics"]
    for name, sign in (("success", 1), ("infractions_per_km", -1)):
        if name not in familiar or name not in summary["metrics"]:
            continue
        seen, unseen = familiar[name], summary["metrics"][name]
        better, worse = (seen, unseen)[::sign]
        if better["low"] is None or worse["high"] is None:
            return None
        margin = math.hypot(better["mean"] - better["low"], worse["high"] - worse["mean"])
        if better["mean"] - worse["mean"] <= max(margin, _REAL_GAP):
            return None
        return Advice(
            "It does worse on maps that it has not seen",
            f"It has {amount(seen['mean'], name)} {name.replace('_', ' ')} on its training maps "
            f"and {amount(unseen['mean'], name)} on these, a wider gap than chance explains. "
            "Train on more maps, or on maps more like these.",
        )
    return None


def standing_still(summary: Summary) -> Advice | None:
    """Where there is no success to miss, a policy can avoid every infraction by staying put."""
    metrics = summary["metrics"]
    if "success" in metrics or "speed" not in metrics or metrics["speed"]["mean"] > _WALKING_SPEED:
        return None
    return Advice(
        "It barely moves",
        f"Its mean speed is {amount(metrics['speed']['mean'], 'speed')} m/s, so having few "
        "infractions says little about its driving. Train for longer, or reward progress more.",
    )


def failed_jobs(curves: Curves) -> Advice | None:
    if not (failed := _jobs_logged_as("failed", curves)):
        return None
    return Advice(
        "Background evaluations failed",
        f"Curves lack points for {failed}. The causes are in the run's logs folder.",
    )


def skipped_jobs(curves: Curves) -> Advice | None:
    if not (skipped := _jobs_logged_as("skipped", curves)):
        return None
    return Advice(
        "Background evaluations were skipped",
        f"Curves lack points for {skipped}, since jobs fell due faster than the machine had time "
        "for them. Raise background.priority, which slows training, or schedule fewer.",
    )


def _jobs_logged_as(how: str, curves: Curves) -> str:
    counts = {name: int(c.values.sum()) for name, c in curves.items() if name.endswith(f"/{how}")}
    return ", ".join(f"{x.split('/')[0]} ({plural(n, 'time')})" for x, n in counts.items() if n)


def _long_enough(curves: Curves, name: str) -> Curve | None:
    return curves[name] if name in curves and len(curves[name].steps) >= _FEWEST_UPDATES else None


def _success_and_return(curves: Curves) -> list[tuple[Curve, Curve]]:
    """List those of validation, if it has enough episodes to trust, and those of training."""
    pairs = []
    if {"validation/success", "validation/return", "validation/episodes"} <= set(curves):
        success, returns = curves["validation/success"], curves["validation/return"]
        if curves["validation/episodes"].values.min() >= 50:
            pairs.append((success, returns))
    if (rate := _long_enough(curves, "rollout/success_rate")) and "rollout/ep_rew_mean" in curves:
        pairs.append((_smooth(rate), _smooth(curves["rollout/ep_rew_mean"])))
    return pairs


def _smooth(curve: Curve) -> Curve:
    def means(values: Floats) -> Floats:
        return np.array([part.mean() for part in np.array_split(values, min(len(values), 10))])

    return Curve(means(curve.steps), means(curve.values))


def _peak_before_drop(success: Curve) -> int | None:
    peak = int(success.values.argmax())
    return peak if success.values[peak] - success.values[-1] >= _REAL_DROP else None


def _drop(success: Curve, peak: int) -> str:
    then, now = (amount(success.values[index], "success") for index in (peak, -1))
    return f"Success fell from {then} near step {success.steps[peak]:,.0f} to {now}"
