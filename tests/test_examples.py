import re
from pathlib import Path

import numpy as np
import pytest

import hairpin

ROOT = Path(__file__).parents[1]
TINY = {
    "threads": 1,
    "maps": {"generated": 1, "generated_validation": 1},
    "sim.race.ticks": 10,
    "ppo": {"worlds": 4, "rollout_steps": 8},
    "checkpoint.count": 1,
    "validation": {"screen": 2, "episodes": 2},
}


def test_the_own_reward_term_charges_for_speed_beyond_its_limit(rig):
    setup = ROOT / "examples" / "own_reward.toml"
    sim = hairpin.make_simulator(setup, [rig.straight()], worlds=1, sensor="vector")
    sim.reset()
    for speed, excess in [(10, 0), (20, 5)]:
        rig.put(sim, *sim.poses()[0], speed=speed)
        charge = sim.step([[0, 0]]).reward_terms["speeding"][0]
        assert charge == pytest.approx(-0.5 * excess * sim.step_seconds, rel=0.05)


def test_the_own_term_is_observed_and_pinned_and_charges_for_noise(rig, street):
    def simulator(setup, **traffic):
        changes = {"sim.action_repeat": 1, "sim.traffic": {"spawn": {"vehicles": 1}, **traffic}}
        return hairpin.make_simulator(setup, [street.road()], worlds=1, overrides=changes)

    sim, plain = (
        simulator(ROOT / "examples" / "own_term.toml", conditioning="night"),
        simulator("town"),
    )
    assert (
        sim.observation_space["vector"].shape[0] == plain.observation_space["vector"].shape[0] + 1
    )
    sim.reset()
    rig.put(sim, *sim.poses()[0], speed=12)
    assert sim.step([[0, 0]]).reward_terms["noise"][0] == pytest.approx(-0.1 * 0.4, rel=0.05)


def test_the_own_encoder_trains_and_loads_only_with_trust(tmp_path):
    setup = ROOT / "examples" / "own_encoder.toml"
    run = hairpin.train(setup, out=tmp_path / "run", steps=32, overrides=TINY).run
    with pytest.raises(hairpin.InputError, match="trust"):
        hairpin.load_policy(run)
    policy = hairpin.load_policy(run, trust_code=True)
    assert policy.network.encoder.convolutions[1].out_channels == 16
    step = hairpin.make_simulator(run, worlds=2, trust_code=True).reset()
    assert np.isfinite(policy.act(step.obs, step.first)).all()


@pytest.mark.parametrize(
    ("page", "heading"), [("racing", "Python"), ("traffic", "Python"), ("gymnasium", "Batches")]
)
def test_the_loops_in_the_manual_run(page, heading):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(rf"# {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1], names)
    reward = names["step"].reward if "step" in names else names["rewards"]
    assert reward.shape == (16,)
    assert reward.any()
