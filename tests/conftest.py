import copy
import os
from pathlib import Path

import numpy as np
import pytest

# Set before anything imports hairpin: kernels choose their cache folder when they are defined.
if not os.environ.get("HAIRPIN_CACHE"):
    os.environ["HAIRPIN_CACHE"] = str(Path(__file__).resolve().parents[1] / "build" / "cache")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1")
# Test processes already fill the cores, and torch's threads crawl on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from hairpin.envs.gym_batch import EnvSettings, GymBatch
from hairpin.maps.scene import Lane, Scene
from hairpin.maps.track import track_scene
from hairpin.maps.track_generator import generate_track
from hairpin.policy.scripted import builtin_policy
from hairpin.sim.settings import SimSettings
from hairpin.sim.simulator import Simulator


@pytest.fixture(scope="session")
def data():
    """The folder of real maps, which is not part of the repository."""
    folder = os.environ.get("HAIRPIN_TEST_DATA")
    if not folder:
        pytest.skip("set HAIRPIN_TEST_DATA to the folder of real maps")
    return Path(folder)


@pytest.fixture(scope="session")
def tracks():
    return [generate_track(seed) for seed in range(3)]


@pytest.fixture(scope="session")
def toy():
    """Makes a batch of one of the environments in toy_envs.py."""

    def make(name, worlds=1, seed=0, **kwargs):
        source = Path(__file__).with_name("toy_envs.py")
        return GymBatch(EnvSettings(id=f"{source}:{name}", kwargs=kwargs), worlds, seed)

    return make


@pytest.fixture(scope="session")
def rig():
    return Rig


class Rig:
    """Builds tracks and simulators, so that tests need not know the simulator's internals."""

    @staticmethod
    def track(centre, *, closed, width=12.0, verge=3.0, cones=()):
        half = np.full(len(centre), width / 2)
        lane = Lane(np.array(centre, float), half, half, np.zeros(len(centre)), closed)
        return track_scene("test", "test", lane, verge=verge, cones=tuple(cones))

    @staticmethod
    def straight(length=2000.0, **options):
        """From the origin along +x."""
        return Rig.track([(0, 0), (length / 2, 0), (length, 0)], closed=False, **options)

    @staticmethod
    def circle(radius=50.0, **options):
        """Anticlockwise round the origin, from (radius, 0)."""
        angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)
        centre = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        return Rig.track(centre, closed=True, **options)

    @staticmethod
    def sim(scenes, worlds=1, seed=0, threads=1, policy_frames=False, sensor="vector", **settings):
        """A simulator that has been reset. `settings` are those of the `sim` section."""
        sim = Simulator(
            [scenes] if isinstance(scenes, Scene) else scenes,
            SimSettings(sensor=sensor, **settings),
            worlds=worlds,
            seed=seed,
            threads=threads,
            policy_frames=policy_frames,
        )
        sim.reset()
        return sim

    @staticmethod
    def put(sim, x, y, heading=0.0, speed=0.0, agent=0):
        """Move a car, in the map's own frame, and return what is then seen."""
        world, slot = divmod(agent, sim.num_agents // sim.num_worlds)
        body = sim.task.bodies[world, slot]
        origin = sim.poses()[agent, :2] - (body["x"], body["y"])
        body["x"] = body["last_x"] = x - origin[0]
        body["y"] = body["last_y"] = y - origin[1]
        body["heading"] = body["last_heading"] = heading
        body["cos"], body["sin"], body["speed"] = np.cos(heading), np.sin(heading), speed
        return Rig.look(sim)

    @staticmethod
    def look(sim):
        return copy.deepcopy(sim.restore(sim.snapshot()))

    @staticmethod
    def pilot(sim):
        """A function that gives the actions of the pure-pursuit driver."""
        policy = builtin_policy("pure-pursuit")
        policy.bind(sim)
        return lambda: policy.act({"agents": np.zeros(sim.num_agents)})

    @staticmethod
    def drive(sim, actions, limit=2000):
        """Follow agent 0 to the end of its episode, or for `limit` steps.

        `actions` is one action for all, one for each agent, or a function giving either. The
        result has an array over steps for each event, total and reward term, and for the pose.
        """
        rows = []
        for _ in range(limit):
            given = actions() if callable(actions) else actions
            step = sim.step(np.broadcast_to(given, (sim.num_agents, 2)))
            named = {name: getattr(step, name) for name in ("reward", "terminated", "truncated")}
            named |= {**step.events, **step.totals, "pose": sim.poses()}
            named |= {f"reward/{name}": term for name, term in step.reward_terms.items()}
            rows.append({name: copy.copy(values[0]) for name, values in named.items()})
            if step.ended[0]:
                rows[-1]["pose"][:] = np.nan  # the world may already show its next episode
                break
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}
