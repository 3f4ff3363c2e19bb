"""What nuPlan's closed-loop score needs beyond the simulator's own events and totals."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from hairpin.arrays import Bools, Floats, Ints
from hairpin.maps.geometry import stations
from hairpin.maps.scene import LaneKind
from hairpin.runs.records import EpisodeRecord
from hairpin.sim.contact import LEVEL_GAP, boxes_overlap
from hairpin.sim.jit import Record, Records, inlined, kernel, record_type
from hairpin.sim.map_tables import rows_of
from hairpin.sim.simulator import Simulator
from hairpin.sim.traffic.task import Traffic
from hairpin.sim.world_view import LoggedPath

_MOMENT = record_type(
    x="f4",
    y="f4",
    z="f4",
    cos="f4",
    sin="f4",
    metres="f4",  # driven in the last step, negative in reverse
    lane_metres="f4",  # the part of those along the agent's own lane
    excess_metres="f4",  # the part that the speed limit did not allow
    astray="f4",  # 1 if it is against its lane or beside it, and so perhaps in another
    ticks_to_collision="f4",
)
_POSE = ("x", "y", "z", "cos", "sin", "metres")
_TICKS_A_SECOND, _HORIZON = 10, 30
_STANDING = 0.005  # m/s
_REAR_AXLE = 0.28  # of a car's length behind its centre, as on nuPlan's car
_AHEAD, _BEHIND = math.cos(math.radians(30)), math.cos(math.radians(150))
_DIRECTION_SECONDS = 1.0
_LEAST_PROGRESS = 2.0  # metres; any less counts as this much
_SAME_ROAD = 8.0  # metres from the human's path within which an agent makes progress along it
_JOINT = 0.5  # metres by which a lane's nodes are lengthened, to close the gaps at their bends
_MOMENTS_AT_ONCE = 100


def observe_nuplan(sim: Simulator, agents: Ints) -> "NuPlanObserver | None":
    return NuPlanObserver(sim, sim.task, agents) if isinstance(sim.task, Traffic) else None


class NuPlanObserver:
    def __init__(self, sim: Simulator, task: Traffic, agents: Ints) -> None:
        self.task, self.step_seconds = task, sim.step_seconds
        self.places = np.column_stack(np.divmod(agents, task.slots))
        self.scenes = task.worlds["scene"][self.places[:, 0]]
        self.humans = [sim.view(world).logged_path(slot) for world, slot in self.places]
        self.moments: list[Records] = []

    def observe(self, running: Bools) -> None:
        task, which, now = self.task, np.flatnonzero(running), np.zeros(len(running), _MOMENT)
        nodes = task.map.nodes
        tables = task.bodies, task.state.drivers, task.report, nodes.rows
        _note_moments(which, self.places, nodes.starts[self.scenes], *tables, now)
        self.moments.append(now.view(np.float32))  # records take ten times as long to stack

    def measure(self, records: Sequence[EpisodeRecord]) -> list[dict[str, float]]:
        moments, totals = np.stack(self.moments).view(_MOMENT), []
        for index, (record, human) in enumerate(zip(records, self.humans, strict=True)):
            own, scene = moments[: len(record.actions) + 1, index], self.scenes[index]
            least = 0 if record.count("at_fault") else own["ticks_to_collision"].min()
            found = {
                "least_time_to_collision": int(least) / _TICKS_A_SECOND,
                "excess_speed_integral": float(own["excess_metres"].sum()),
                "wrong_way_distance": self._wrong_way(own, scene) if own["astray"].any() else 0.0,
            }
            if human is not None and record.totals.get("progress_share") == 1:
                found["human_progress"] = 1.0
            elif human is not None:
                path = np.column_stack([own["x"], own["y"]]) + self.task.map_tables.origins[scene]
                found["human_progress"] = progress_along(human, path)
            totals.append(found)
        return totals

    def _wrong_way(self, moments: Records, scene: int) -> float:
        """Return the most metres that an agent went against its lanes' direction in a second."""
        nodes = rows_of(self.task.map.nodes, scene)
        along, astray = moments["lane_metres"].copy(), np.flatnonzero(moments["astray"])
        for first in range(0, len(astray), _MOMENTS_AT_ONCE):
            steps = astray[first : first + _MOMENTS_AT_ONCE]
            along[steps] = _metres_along_lanes(nodes, moments[steps])
        # nuPlan's window holds both of its ends.
        window = np.ones(int(_DIRECTION_SECONDS / self.step_seconds + 1e-6) + 1)
        return max(0.0, -float(np.convolve(along, window)[: len(along)].min()))


@kernel
def _note_moments(
    which: Ints,
    places: Ints,
    first_nodes: Ints,
    bodies: Records,
    drivers: Records,
    report: Records,
    nodes: Records,
    moments: Records,
) -> None:
    for index in which:
        w, slot, now = places[index, 0], places[index, 1], moments[index]
        body, driver, row = bodies[w, slot], drivers[w, slot], report[w, slot]
        now.x, now.y, now.z, now.cos, now.sin = body.x, body.y, body.z, body.cos, body.sin
        now.metres, now.excess_metres = row.step_distance, row.excess_speed * row.step_seconds
        exposed = True
        if driver.lane >= 0:
            lane, aside = nodes[first_nodes[index] + driver.lane], abs(driver.lane_offset)
            exposed = lane.junction | (aside + body.width / 2 > lane.half_width)
            now.lane_metres = row.step_distance * driver.lane_cos
            now.astray = (now.lane_metres < 0) | (aside > lane.half_width)
        now.ticks_to_collision = ticks_to_collision(body, bodies[w], exposed)


@inlined
def ticks_to_collision(body: Record, bodies: Records, exposed: bool) -> int:
    """Count tenths of a second, up to 30, until a box overlaps another if all keep their velocity.

    Only those ahead of it count, and if it is `exposed`, also those to its sides.
    """
    least = _HORIZON
    for index in range(len(bodies) if body.present & (abs(body.speed) > _STANDING) else 0):
        other = bodies[index]
        if not other.present:
            continue
        dx, dy = other.x - body.x, other.y - body.y
        vx = (other.speed * other.cos - body.speed * body.cos) / _TICKS_A_SECOND
        vy = (other.speed * other.sin - body.speed * body.sin) / _TICKS_A_SECOND
        # Most pass each other by more than their sizes.
        reach, aside = (
            (body.length + body.width + other.length + other.width) / 2,
            dx * vy - dy * vx,
        )
        if (aside * aside >= reach * reach * (vx * vx + vy * vy)) | (
            abs(other.z - body.z) > LEVEL_GAP
        ):
            continue
        ahead = dx * body.cos + dy * body.sin + _REAR_AXLE * body.length
        left = dy * body.cos - dx * body.sin
        if ahead <= math.sqrt(ahead * ahead + left * left) * (_BEHIND if exposed else _AHEAD):
            continue
        own = 0.0, 0.0, np.float64(body.cos), np.float64(body.sin)
        for tick in range(least):
            pose = dx + tick * vx, dy + tick * vy, np.float64(other.cos), np.float64(other.sin)
            if boxes_overlap(body, own, other, pose):
                least = tick if tick else least  # those that overlap now have collided already
                break
    return least


def _metres_along_lanes(nodes: Records, moments: Records) -> Floats:
    """Return how far each move went along the lane under it, or 0 outside all lanes.

    Where lanes overlap, as they do in a junction, the one that suits the move best counts.
    """
    x, y, z, cos, sin, metres = (moments[name][:, None] for name in _POSE)
    margin = nodes["length"] + nodes["half_width"] + _JOINT
    near = np.abs(nodes["ax"] - x.mean()) < margin + np.ptp(x)
    near &= np.abs(nodes["ay"] - y.mean()) < margin + np.ptp(y)
    nodes = nodes[near & (nodes["kind"] == LaneKind.DRIVING)]
    dx, dy = x - nodes["ax"], y - nodes["ay"]
    ahead, aside = dx * nodes["cos"] + dy * nodes["sin"], dy * nodes["cos"] - dx * nodes["sin"]
    inside = (ahead > -_JOINT) & (ahead < nodes["length"] + _JOINT)
    inside &= (np.abs(aside) <= nodes["half_width"]) & (np.abs(z - nodes["az"]) < LEVEL_GAP)
    along = metres * (cos * nodes["cos"] + sin * nodes["sin"])
    return np.where(inside.any(axis=1), along.max(axis=1, where=inside, initial=-np.inf), 0)


def progress_along(human: LoggedPath, path: Floats) -> float:
    """Return the share of the human's remaining way that `path` [steps, 2] made up."""
    logged = human.positions[human.now :][human.valid[human.now :]]
    distances, along = cdist(path, logged), stations(logged)
    beside = np.flatnonzero(distances.min(axis=1, initial=np.inf) < _SAME_ROAD)
    reached = along[distances[beside[-1]].argmin()] if len(beside) else 0.0
    return float(max(reached, _LEAST_PROGRESS) / max(along[-1], _LEAST_PROGRESS))
