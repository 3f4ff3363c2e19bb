import numpy as np
import pytest
import torch
from gymnasium import spaces

from hairpin.algorithms.demonstrations import Examples, TeacherDataset
from hairpin.algorithms.imitation import Imitation, compute_losses
from hairpin.algorithms.teachers import LogTeacher, PolicyTeacher
from hairpin.config.algorithms import ImitationSettings
from hairpin.config.network import NetworkSettings, WaypointSettings
from hairpin.config.schema import Config
from hairpin.errors import InputError
from hairpin.integrations.donkey.tubs import split_records
from hairpin.maps.sets import Split
from hairpin.policy.planners import make_network
from hairpin.policy.scripted import builtin_policy


class Noisy:
    """The answer is the first of many inputs, and the few examples to learn from are noisy."""

    rounds, source, is_recorded, has_outliers = 0, "", True, False

    def collect(self, round_number, student):
        torch.manual_seed(1)
        inputs, known = torch.randn(264, 8), torch.ones(264, 1, dtype=torch.bool)
        targets = inputs[:, :1] / 2 + torch.randn(264, 1) * (torch.arange(264) < 64)[:, None] / 2
        parts = slice(64), slice(64, None)
        return [Examples({"x": inputs[x]}, targets[x], known[x]) for x in parts]

    def augment(self, batch, rng):
        return batch


def test_learning_stops_once_it_overfits_and_keeps_the_best_weights():
    torch.manual_seed(0)
    observed, actions = spaces.Dict(x=spaces.Box(-9, 9, (8,))), spaces.Box(-1, 1, (1,))
    network = make_network(observed, actions, NetworkSettings(activation="relu"))
    settings = ImitationSettings(minibatch=16, patience=8, learning_rate=3e-3)
    learner, losses = Imitation(Noisy(), network, settings, 0, 1), []
    while not learner.is_done and len(losses) < 200:
        losses.append(learner.iterate(0)["validation/loss"])
    assert np.argmin(losses) == len(losses) - 9
    assert min(losses) < 0.7 * losses[0]
    total, count = compute_losses(network, learner.validation)["loss"]
    assert (total / count).item() == pytest.approx(min(losses))


def test_humans_give_their_logged_places_in_the_cars_frame(street, rig):
    human = street.agent(10, speed=4, heading=np.pi / 2, seen=slice(16))
    sim = street.sim(street.logged(human, on=street.road(edges=())))
    step = rig.put(sim, 11, 0, heading=np.pi / 2, speed=4)
    labels = LogTeacher(sim, WaypointSettings(count=3, seconds=0.75)).label(step, np.array([0]))
    assert labels.known.tolist() == [[True, True, False]]
    np.testing.assert_allclose(labels.waypoints[0, :2], [(3, 1), (6, 1)], atol=1e-4)
    assert labels.actions[0, 0] > 0.2  # back to the left


def test_a_policy_gives_the_places_that_it_then_drives_to(rig):
    sim, twin = (
        rig.sim(rig.circle(), sensor=name, action_repeat=2) for name in ("lidar", "vector")
    )
    settings = WaypointSettings(count=2, seconds=0.4, aim_seconds=0.4)
    teacher, step = PolicyTeacher(builtin_policy("pure-pursuit"), sim, twin, settings), sim.reset()
    plans, poses = [], []
    for _ in range(29):
        labels = teacher.label(step, np.array([0]))
        plans.append(labels.waypoints[0])
        poses.append(sim.poses()[0])
        teacher.follow(labels.actions)
        step = sim.step(labels.actions)
    (x, y, heading), later = poses[20], np.array(poses[24::4])
    expected = (later[:, 0] - x + 1j * (later[:, 1] - y)) * np.exp(-1j * heading)
    assert expected[1].real > 5
    np.testing.assert_allclose(plans[20] @ (1, 1j), expected, atol=1e-3)


def test_in_a_round_the_student_drives_and_the_teacher_answers(rig):
    roads, sim = [rig.straight()], rig.sim(rig.straight())
    idler = make_network(sim.observation_space, sim.action_space, NetworkSettings())
    torch.nn.init.constant_(idler.actor[-1].bias[1:], -1)
    config = Config(steps=1, sim=sim.settings, imitate={"samples": 20, "noise": 0})
    dataset = TeacherDataset(config, Split(roads, roads), builtin_policy("pure-pursuit"), idler)
    shown, driven = dataset.collect(0, None)[0], dataset.collect(1, idler)[0]
    assert shown.obs["vector"][-1, 0] > 0.1
    assert not driven.obs["vector"][:, 0].any()
    assert (driven.targets[:, 1] == 1).all()


@pytest.mark.parametrize(
    ("sizes", "share", "cuts"),
    [
        ([100], 0.2, (70, 80)),
        ([100], 0, (90, 100)),
        ([30, 35, 12, 23], 0.2, (65, 77)),
        ([50, 48, 2], 0.2, (70, 80)),
    ],
)
def test_records_are_split_in_time_and_between_drives_where_those_allow(sizes, share, cuts):
    parts = split_records(np.repeat(np.arange(len(sizes)), sizes), share)
    assert parts == (slice(cuts[0]), slice(*cuts), slice(cuts[1], 100))


def test_too_few_records_are_refused():
    with pytest.raises(InputError, match="19 records are too few"):
        split_records(np.zeros(19), 0.2)
