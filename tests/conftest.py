import copy
import os
import runpy
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

# Set before anything imports hairpin: kernels choose their cache folder when they are defined.
if not os.environ.get("HAIRPIN_CACHE"):
    os.environ["HAIRPIN_CACHE"] = str(Path(__file__).resolve().parents[1] / "build" / "cache")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1")
# Test processes already fill the cores, and torch's threads crawl on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HAIRPIN_HELPERS"] = "0"

from hairpin.config.env import EnvSettings
from hairpin.config.sim.simulator import SimSettings
from hairpin.config.sim.terms import TERMS
from hairpin.envs.gym_batch import GymBatch
from hairpin.maps.generators.town import generate_town
from hairpin.maps.generators.track import generate_track
from hairpin.maps.scene import AgentKind, Edge, Lane, Log, Scene
from hairpin.maps.track import build_track
from hairpin.policy.scripted import builtin_policy
from hairpin.sim.kernel_cache import announce_compiling
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.state import FOLLOW_LOG

announce_compiling()  # now, so that what a test prints does not depend on what is cached

# Each xdist worker takes one file at a time, in this order and then in that of the paths. The first
# two compile different kernels. The others are long, and would keep one worker waiting at the end.
FIRST_FILES = (
    "sim/traffic/test_incidents.py",
    "sim/sensors/camera/test_camera.py",
    "formats/test_stored.py",
    "integrations/donkey/test_client.py",
    "distributed/test_torchrun.py",
    "test_guides.py",
    "training/test_jobs.py",
    "sweeps/test_real_runs.py",
    "training/test_private.py",
    "training/test_mishaps.py",
    "test_examples.py",
)


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the tests that press it would wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.option.loadscopereorder = False  # which would put files with few tests last


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / name: place for place, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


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


@pytest.fixture(scope="module")
def forked_children():
    """From its first use in a module, Hairpin's child processes start without their imports."""
    popen = runpy.run_path(str(Path(__file__).with_name("forked_children.py")))["popen"]
    with pytest.MonkeyPatch.context() as patch:
        stand_in = SimpleNamespace(**vars(subprocess) | {"Popen": popen})
        patch.setattr("hairpin.distributed.process.subprocess", stand_in)
        yield stand_in


@pytest.fixture(scope="session")
def rig():
    return Rig


@pytest.fixture(scope="session")
def street():
    return Street


@pytest.fixture(scope="session")
def town():
    return generate_town(0)


@pytest.fixture
def mutator():
    return Mutator(np.random.default_rng(0))


QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)


@pytest.fixture(params=[(1280, "light"), (390, "dark")], ids=["desktop", "phone"])
def page(browser, report, request):
    """The module's `report`. It must log no error and ask for nothing but itself."""
    width, scheme = request.param
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install()
    page.goto(report.as_uri())
    yield page
    page.close()
    assert complaints == []
    assert requests == [report.as_uri()]


class Mutator:
    """Seeded damage to bytes and to JSON."""

    ODD = (0, -1, 1, 0.5, 1e-30, 89.9, 359, 500, -500, 9e4, -9e4, 1e20, -1e39, 1e308, 2**63)
    ODD += (10**400, np.nan, np.inf, None, True, "", "x", "1,5", "\0", "..", [], [[1]], {"a": {}})

    def __init__(self, rng):
        self.rng = rng

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def bytes(self, content):
        """A few are changed, and now and then a stretch is lost or comes twice."""
        changed = bytearray(content)
        for place in self.rng.integers(len(changed), size=self.pick([1, 1, 2, 5])):
            changed[place] = self.pick([self.rng.integers(256), 0, 255, *b'{"9'])
        if self.rng.random() < 0.2:
            end, start = self.rng.integers(len(changed), size=2)
            changed = changed[:end] + changed[self.pick([start, len(changed)]) :]
        return bytes(changed)

    def json(self, value):
        """A copy in which one part, at any depth, is odd or missing."""
        if not (isinstance(value, dict | list) and value) or self.rng.random() < 0.05:
            return self.pick(self.ODD)
        changed = copy.copy(value)
        key = self.pick(list(value) if isinstance(value, dict) else range(len(value)))
        changed[key] = self.json(value[key])
        if self.rng.random() < 0.1:
            del changed[key]
        return changed


class Rig:
    """Builds tracks and simulators, so that tests need not know the simulator's internals."""

    @staticmethod
    def track(centre, *, closed, width=12.0, verge=3.0, cones=()):
        half = np.full(len(centre), width / 2)
        lane = Lane(np.array(centre, float), half, half, np.zeros(len(centre)), closed)
        return build_track("test", "test", lane, verge=verge, cones=tuple(cones))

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
    def pilot(sim, name="pure-pursuit"):
        """A function that gives the actions of a built-in driver."""
        policy = builtin_policy(name)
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
            step = sim.step(np.broadcast_to(given, (sim.num_agents, *sim.action_space.shape)))
            named = {name: getattr(step, name) for name in ("reward", "terminated", "truncated")}
            named |= {**step.events, **step.totals, "pose": sim.poses()}
            named |= {f"reward/{name}": term for name, term in step.reward_terms.items()}
            rows.append({name: copy.copy(values[0]) for name, values in named.items()})
            if step.ended[0]:
                rows[-1]["pose"][:] = np.nan  # the world may already show its next episode
                break
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Street:
    """Hand-made traffic scenes, and simulators that owe nothing to presets or default ranges."""

    AS_LOGGED = (FOLLOW_LOG, FOLLOW_LOG)

    @staticmethod
    def lane(*points, z=0.0, **options):
        half = np.full(len(points), 1.75)
        return Lane(np.array(points, float), half, half, np.full(len(points), z), **options)

    @staticmethod
    def edge(*points, z=0.0):
        return Edge(np.array(points, float), np.full(len(points), z))

    @staticmethod
    def road(length=600.0, speed_limit=10.0, **parts):
        """One lane from the origin along +x, with edges 5 m to each side."""
        lane = Street.lane((0, 0), (length, 0), speed_limit=speed_limit)
        edges = Street.edge((-50, -5), (length, -5)), Street.edge((length, 5), (-50, 5))
        return Scene("road", "test", **{"lanes": (lane,), "edges": edges, **parts})

    @staticmethod
    def agent(x, y=0.0, speed=0.0, heading=0.0, **options):
        """Goes straight on. Options: kind, size, z, expert, goal, and the slice of steps `seen`."""
        usual = {"kind": AgentKind.VEHICLE, "size": (4, 2, 2), "z": 0, "seen": slice(None)}
        given = {"x": x, "y": y, "speed": speed, "heading": heading}
        return {**usual, "expert": False, "goal": None, **given, **options}

    @staticmethod
    def logged(*agents, on=None, steps=91, recorder=0):
        def each(key):
            return np.array([agent[key] for agent in agents])

        headings, sizes = each("heading").astype(float), each("size").astype(float)
        valid = np.zeros((len(agents), steps), bool)
        velocities = (
            each("speed")[:, None] * np.c_[np.cos(headings), np.sin(headings), 0 * headings]
        )
        starts = np.c_[each("x"), each("y"), each("z") + sizes[:, 2] / 2]
        positions = starts[:, None] + velocities[:, None] * np.arange(steps)[:, None] / 10
        goals = np.zeros((len(agents), 2))
        for index, agent in enumerate(agents):
            valid[index, agent["seen"]] = True
            goals[index] = agent["goal"] or positions[index, valid[index]][-1, :2]
        moves = positions * valid[..., None], headings[:, None] * valid
        states = *moves, velocities[:, None, :2] * valid[..., None], valid
        log = Log(
            np.arange(len(agents)), each("kind"), sizes, *states, goals, each("expert"), recorder
        )
        return (on or Street.road()).replace(log=log)

    @staticmethod
    def sim(scenes, rewards=None, options=None, **traffic):
        """Terms are 0 and gains 1 unless given. The car has no lag, and next to no drag."""
        terms = {term.name: float(term.name.endswith("_gain")) for term in TERMS}
        terms |= {"goal_radius": 2, **(rewards or {})}
        car = {"top_speed": 150, "acceleration": 4, "power": 1000, "reverse_speed": 3}
        car |= {"steering_lag": 0, "pedal_lag": 0}
        traffic = {"rewards": terms, **traffic}
        return Rig.sim(scenes, task="traffic", car=car, traffic=traffic, **(options or {}))

    @staticmethod
    def everyone(sim, world=0):
        """[present, 6] x, y, heading, length, width and speed, the controlled agents first."""
        bodies = sim.task.bodies[world]
        names = "x", "y", "heading", "length", "width", "speed"
        rows = np.column_stack([bodies[name] for name in names]).astype(float)
        rows[:, :2] += sim.task.map_tables.origins[sim.task.worlds["scene"][world]]
        return rows[bodies["present"]]
