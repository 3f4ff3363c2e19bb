import numpy as np
import pytest

from hairpin.report.advice import advise
from hairpin.report.curves import Curve

RISE = np.linspace(0, 1, 100)
HEALTHY = {
    "rollout/success_rate": 0.8 * RISE,
    "rollout/ep_rew_mean": 10 + 90 * RISE,
    "train/approx_kl": np.full(100, 0.015),
    "train/entropy_loss": -(1.4 - RISE),
}
HUMP = np.interp(RISE, [0, 0.5, 1], [0, 0.98, 0.46])
SUDDEN = np.exp(-20 * RISE)


def warnings(changes=(), summary=None, target_kl=None, distribution="gaussian"):
    values = {name: y for name, y in (HEALTHY | dict(changes)).items() if y is not None}
    curves = {n: Curve(np.linspace(1e3, 1e5, len(y)), np.array(y)) for n, y in values.items()}
    config = {"ppo": {"target_kl": target_kl}, "network": {"distribution": distribution}}
    return dict(advise(curves, config | {"algorithm": "ppo"}, summary))


def summary_of(**metrics):
    keys = "low", "mean", "high"
    return {"metrics": {name: dict(zip(keys, x, strict=True)) for name, x in metrics.items()}}


def test_a_healthy_run_and_one_just_begun_get_no_warning():
    assert warnings() == {}
    assert warnings({name: [9.0, 0.0] for name in HEALTHY}) == {}
    assert warnings(dict.fromkeys(HEALTHY)) == {}


def test_kl_is_judged_against_the_target_and_one_spike_is_let_pass():
    title = "Updates change the policy too much"
    assert "the target of 0.004 in 100 of 100" in warnings(target_kl=0.004)[title]
    assert "in 30 of 100" in warnings({"train/approx_kl": [0.2] * 30 + [0.01] * 70})[title]
    assert warnings({"train/approx_kl": [5.0] + [0.01] * 99}) == {}
    assert warnings({"train/approx_kl": [0.1] * 100}, target_kl=0.05) == {}


@pytest.mark.parametrize(
    ("changes", "distribution", "collapsed"),
    [
        ({"train/entropy_loss": -0.69 * SUDDEN}, "gaussian", True),
        ({"train/std": 0.5 * SUDDEN}, "gaussian", True),
        ({"train/entropy_loss": 8 * RISE - 1}, "beta", True),
        # A continuous entropy passes through zero long before the actions stop varying.
        ({"train/entropy_loss": 2 * RISE - 1, "train/std": 0.4 - 0.25 * RISE}, "gaussian", False),
        ({"train/entropy_loss": 2 * RISE - 1}, "beta", False),
        ({"train/std": 0.5 * SUDDEN, "rollout/success_rate": RISE}, "gaussian", False),
        ({"train/std": 0.5 * SUDDEN, "rollout/success_rate": None}, "gaussian", True),
        ({"train/std": 1.01 - RISE, "rollout/success_rate": None}, "gaussian", False),
    ],
)
def test_collapsed_entropy(changes, distribution, collapsed):
    found = warnings(changes, distribution=distribution)
    assert list(found) == ["Exploration has collapsed"] * collapsed


def test_falling_success_is_blamed_on_the_rewards_only_if_return_rises():
    assert list(warnings({"rollout/success_rate": HUMP})) == [
        "Return is rising while success falls"
    ]
    together = {"rollout/success_rate": HUMP, "rollout/ep_rew_mean": 100 * HUMP}
    assert list(warnings(together)) == ["It has got worse since its best"]


def test_validation_counts_only_with_enough_episodes():
    curves = {"validation/success": [0.5, 0.98, 0.46], "validation/return": [10, 50, 60]}
    (text,) = warnings(curves | {"validation/episodes": [64] * 3}).values()
    assert "from 98 % near step 50,500 to 46 %" in text.replace("\xa0", " ")
    assert warnings(curves | {"validation/episodes": [8] * 3}) == {}


def test_a_flat_return_is_no_fault_in_a_policy_that_succeeds():
    flat = {"rollout/ep_rew_mean": np.random.default_rng(0).normal(5, 1, 100)}
    assert list(warnings(flat)) == ["Return has not improved"]
    assert warnings(flat | {"rollout/success_rate": np.ones(100)}) == {}


@pytest.mark.parametrize(
    ("name", "training", "unseen", "gap"),
    [
        ("success", (0.94, 0.97, 0.99), (0.75, 0.8, 0.85), True),
        ("success", (0.6, 0.9, 0.98), (0.5, 0.8, 0.94), False),
        ("success", (0.75, 0.8, 0.85), (0.94, 0.97, 0.99), False),
        ("infractions_per_km", (0.1, 0.2, 0.4), (1.5, 2.0, 2.6), True),
        ("infractions_per_km", (0.1, 0.2, None), (1.5, 2.0, 2.6), False),
    ],
)
def test_a_gap_to_the_training_maps_has_to_exceed_chance(name, training, unseen, gap):
    summary = summary_of(**{name: unseen}) | {"training_maps": summary_of(**{name: training})}
    assert list(warnings(summary=summary)) == ["It does worse on maps that it has not seen"] * gap


def test_a_parked_policy_is_not_left_to_look_safe():
    assert list(warnings(summary=summary_of(speed=(0.3, 0.4, 0.5)))) == ["It barely moves"]
    assert warnings(summary=summary_of(speed=(7, 8, 9))) == {}


def test_failed_background_jobs_are_counted():
    (text,) = warnings({"eval/failed": [1, 1], "render/failed": [0]}).values()
    assert "eval (2 times)." in text
