import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hairpin import InputError, make_simulator
from hairpin.maps.generators.log import generate_log

WORLDS = 4
EXAMPLES = settings(max_examples=20, derandomize=True, deadline=None, database=None)
SEEDS, SUBSETS = st.integers(0, 2**32), st.lists(st.integers(0, WORLDS - 1), unique=True)


@pytest.fixture(scope="module", params=["race", "logs", "town"])
def twins(request, tracks, town):
    """Two like simulators, whose episodes are short enough to restart often."""
    race = {"ticks": 25, "cars": 2, "randomise": {"dynamics": 0.2, "latency": 0.1}}
    spawned = {"ticks": 25, "control": "recorder", "spawn": {"vehicles": [4, 8]}}
    setup, maps, sensor, overrides = {
        "race": lambda: ("race", tracks, "lidar", {"sim.race": race}),
        "logs": lambda: ("traffic", [generate_log(0)], "vector", {"sim.traffic.start_step": 65}),
        "town": lambda: ("town", [town], "birdview", {"sim.traffic": spawned}),
    }[request.param]()
    return [make_simulator(setup, maps, WORLDS, 0, sensor, 1, overrides=overrides) for _ in "ab"]


def seen(step):
    """[worlds, numbers] all that a learner is told, without the rows that mean nothing."""
    obs = [rows.reshape(len(rows), -1) * step.active[:, None] for rows in step.obs.values()]
    flags = step.reward, step.terminated, step.truncated, step.first, step.active
    return np.column_stack([*obs, *flags]).reshape(WORLDS, -1)


def wander(sim, steps, seed):
    actions = np.random.default_rng(seed).uniform(-1.2, 1.2, (steps, sim.num_agents, 2))
    return np.array([seen(sim.step(action)) for action in actions])


@EXAMPLES
@given(seed=SEEDS, steps=st.integers(0, 40), worlds=SUBSETS)
def test_restored_worlds_go_on_as_they_did_and_the_others_as_they_would(twins, seed, steps, worlds):
    source, target = twins
    for sim, own_seed in (source, seed), (target, seed + 1):
        sim.reset(own_seed)
        wander(sim, steps, own_seed)
    snapshot, own = source.snapshot(), target.snapshot()
    expected = wander(target, 30, seed)
    expected[:, worlds] = wander(source, 30, seed)[:, worlds]

    target.restore(own)
    # With a row for every world, the order of `worlds` would say where each goes.
    target.restore(snapshot[worlds] if len(worlds) in (1, WORLDS) else snapshot, worlds)
    own[worlds] = snapshot[worlds]
    np.testing.assert_array_equal(target.snapshot(), own)
    np.testing.assert_array_equal(wander(target, 30, seed), expected)


@EXAMPLES
@given(place=st.floats(0, 1), value=st.sampled_from([np.nan, np.inf, -1e30, 1e-40]))
def test_a_changed_snapshot_is_refused_and_changes_nothing(twins, place, value):
    sim = twins[0]
    sim.reset(0)
    before, changed = sim.snapshot(), sim.snapshot()
    numbers = changed.reshape(-1).view(np.float32)
    numbers[round(place * (len(numbers) - 1))] = value
    with pytest.raises(InputError, match="changed or damaged"):
        sim.restore(changed)
    np.testing.assert_array_equal(sim.snapshot(), before)


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        np.transpose,
        np.ravel,
        lambda rows: rows.astype(float),
        lambda rows: rows[:0],
        lambda rows: rows[None],
        lambda rows: [rows[0], rows[1, :-1]],
        lambda rows: None,
    ],
)
def test_what_is_not_a_snapshot_is_refused(twins, spoil):
    twins[0].reset(0)
    with pytest.raises(InputError, match=r"snapshot|rows"):
        twins[0].restore(spoil(twins[0].snapshot()))


def test_a_snapshot_may_lie_anywhere_in_memory(twins):
    sim = twins[0]
    sim.reset(0)
    rows = sim.snapshot()
    shifted = np.frombuffer(b"x" + rows.tobytes(), np.uint8, offset=1).reshape(rows.shape)
    for each in shifted, np.asfortranarray(rows), list(rows):
        sim.reset(1)
        sim.restore(each)
        np.testing.assert_array_equal(sim.snapshot(), rows)


def test_a_snapshot_of_as_many_other_maps_is_refused(rig, tracks):
    with pytest.raises(InputError, match="other maps"):
        rig.sim(tracks[0]).restore(rig.sim(tracks[1]).snapshot())


@pytest.mark.parametrize("size", [3e38, 1e300])
def test_huge_actions_are_clipped(twins, size):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (10, twins[0].num_agents, 2))
    steps = []
    for sim, scale in zip(twins, (1, size), strict=True):
        sim.reset(0)
        steps.append([seen(sim.step(scale * each)) for each in signs])
    np.testing.assert_array_equal(*steps)


@pytest.mark.parametrize(
    "spoil", [lambda x: x * np.nan, lambda x: x * np.inf, lambda x: x[1:], lambda x: [*x[1:], [0]]]
)
def test_bad_actions_are_refused_in_every_task(twins, spoil):
    sim = twins[0]
    sim.reset(0)
    before = sim.snapshot()
    with pytest.raises(InputError, match="ction"):
        sim.step(spoil(np.ones((sim.num_agents, 2))))
    np.testing.assert_array_equal(sim.snapshot(), before)
