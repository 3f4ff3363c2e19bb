"""The way ahead of an agent, as a line."""

import numpy as np

from hairpin.arrays import Bools, Floats, Ints
from hairpin.sim.jit import Records, kernel
from hairpin.sim.map_tables import Layer, Table, rows_of
from hairpin.sim.race.course import station_ahead
from hairpin.sim.race.task import Race
from hairpin.sim.task import Task
from hairpin.sim.traffic.route import point_on, walk
from hairpin.sim.traffic.task import Traffic


def routes_ahead(
    task: Task, span: slice, wanted: Bools, points: int, gap: float
) -> tuple[Floats, Ints]:
    """[worlds, slots, points, 2] places `gap` metres apart, and [worlds, slots] how many there are.

    A racer's route is the centre line. One that has a goal but no route gets that single place.
    """
    lines = np.empty((*wanted.shape, points, 2), np.float32)
    counts = np.zeros(wanted.shape, np.int64)
    if isinstance(task, Traffic):
        state = task.worlds[span], task.crowd.drivers[span]
        _follow_lanes(*state, wanted, task.map.nodes, task.rules["endless"], gap, lines, counts)
    elif isinstance(task, Race):
        _follow_track(task.worlds[span], task.racers[span], wanted, task.courses, gap, lines)
        counts[wanted] = points
    return lines, counts


@kernel
def _follow_track(
    worlds: Records, racers: Records, wanted: Bools, courses: Table, gap: float, lines: Floats
) -> None:
    for w in range(len(worlds)):
        track = rows_of(courses, worlds[w].scene)
        for slot in range(wanted.shape[1]):
            for index in range(lines.shape[2] if wanted[w, slot] else 0):
                station = track[station_ahead(track, racers[w, slot].station, index * gap)]
                lines[w, slot, index, 0], lines[w, slot, index, 1] = station.x, station.y


@kernel
def _follow_lanes(
    worlds: Records,
    drivers: Records,
    wanted: Bools,
    network: Layer,
    endless: bool,
    gap: float,
    lines: Floats,
    counts: Ints,
) -> None:
    for w in range(len(worlds)):
        nodes = rows_of(network, worlds[w].scene)
        for slot in range(wanted.shape[1]):
            if not wanted[w, slot]:
                continue
            driver, line = drivers[w, slot], lines[w, slot]
            line[0, 0], line[0, 1], counts[w, slot] = driver.goal_x, driver.goal_y, 1
            node, forks, metres = int(driver.node), int(driver.forks), float(driver.along)
            left = 1e9 if endless else float(driver.remaining)
            for index in range(len(line) if driver.routed else 0):
                node, forks, metres = walk(nodes, node, forks, driver.route_seed, metres)
                line[index, 0], line[index, 1] = point_on(nodes[node], metres)
                counts[w, slot] = index + 1
                if left <= 0 or metres > nodes[node].length:
                    break
                metres, left = metres + min(gap, left), left - gap
