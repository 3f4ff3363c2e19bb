import gc
import pickle
from concurrent.futures import Future

import numpy as np
import pytest

from hairpin.cache import Cache
from hairpin.config.loading import load_config
from hairpin.maps.sets import Generated
from hairpin.sim import precompile
from hairpin.sim.compiler import Kernel
from hairpin.sim.simulator import Simulator


@pytest.mark.parametrize("preset", ["race", "traffic"])
def test_helpers_compile_the_very_kernels_that_a_run_calls(preset, monkeypatch, tmp_path):
    config, jobs = load_config(preset), []
    scene = Generated(config.maps.generator, 0, 0)
    monkeypatch.setattr(precompile, "delegate", lambda work: jobs.append(work) or Future())
    monkeypatch.setattr(precompile, "open_cache", lambda _: Cache(str(tmp_path), "markers"))
    monkeypatch.setattr(precompile, "_delegated", set())
    with Simulator([scene.load()], config.sim, worlds=3, threads=1, policy_frames=True) as sim:
        sim.reset()
        sim.step(np.zeros((sim.num_agents, 2)))
        sim.view(0).route(0, 20.0, 5)
        sim.task.signal_states(slice(None))
    assert len(jobs) == 4

    kernels = [each for each in gc.get_objects() if type(each) is Kernel]
    before = [len(each.signatures) for each in kernels]
    for work in jobs:
        pickle.loads(pickle.dumps(work))()
    assert [len(each.signatures) for each in kernels] == before

    precompile._delegated.clear()  # as in a later process
    precompile.precompile(Simulator, scene, config.sim)
    assert len(jobs) == 4
