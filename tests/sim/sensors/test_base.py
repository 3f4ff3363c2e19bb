"""What a new sensor gets from its name and from the base class."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box

from hairpin.config.sim.simulator import SimSettings
from hairpin.sim.sensors.base import Sensor
from hairpin.sim.simulator import Simulator


class TopSpeed(Sensor):
    """This observes the highest speed of the episode so far, and the present one."""

    def __init__(self, task, settings, policy_frames):
        self.task, self.spaces = task, {"top_speed": Box(0, 150, (2,))}
        self.highest = np.zeros((len(task.worlds), task.slots), np.float32)
        self.state_arrays = (self.highest,)

    def observe(self, span, wanted, out):
        highest, speeds = self.highest[span], self.task.bodies["speed"][span, : self.task.slots]
        highest[self.task.worlds["tick"][span] == 0] = 0
        np.maximum(highest, speeds, out=highest)
        out["top_speed"][wanted] = np.stack([highest, speeds], axis=-1)[wanted]


@pytest.fixture
def sim(rig, monkeypatch):
    module = SimpleNamespace(make_sensor=TopSpeed)
    monkeypatch.setitem(sys.modules, "hairpin.sim.sensors.top_speed", module)
    settings = SimSettings().model_copy(update={"sensor": "top_speed"})
    sim = Simulator([rig.straight()], settings, worlds=1)
    sim.reset()
    for throttle in [1] * 20 + [-1] * 10:
        sim.step([[0, throttle]])
    return sim


def test_it_comes_with_own_state_and_its_memory_travels_with_a_snapshot(sim, rig):
    obs, snapshot = rig.look(sim).obs, sim.snapshot()
    assert obs.keys() == {"top_speed", "state"}
    assert obs["top_speed"][0, 0] > obs["top_speed"][0, 1] + 1
    assert not sim.reset().obs["top_speed"].any()
    np.testing.assert_array_equal(sim.restore(snapshot).obs["top_speed"], obs["top_speed"])


def test_it_has_a_picture_in_shades_of_grey(sim, rig):
    obs = {key: rows[0] for key, rows in rig.look(sim).obs.items()}
    assert sim.sensors[0].picture(obs, 4.4, 1.9).tolist() == [[[255] * 3, [0] * 3]]
