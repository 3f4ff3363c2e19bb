"""A plain planner. Test it with: hairpin eval examples/plain_planner.py:Planner --trust-code"""

import numpy as np

import hairpin

BRAKING, CORNERING = 2.5, 2.5  # m/s²


class Planner:
    def __init__(self):
        self.obeyed = None  # the last stop sign at which it stood still

    def plan(self, view: hairpin.PlannerView) -> hairpin.Trajectory:
        ego, route, others = view.ego, view.route, view.others

        # Find the nearest reason to stop, in metres along the route.
        along, aside = route.project(others.positions)
        in_way = (along > 0) & (abs(aside) < (ego.width + others.sizes[:, 1]) / 2 + 0.3)
        room = (along - others.sizes[:, 0] / 2 - 1.5)[in_way].min(initial=np.inf)
        for line in route.signals:
            if line.state == "stop_sign" and line.distance < ego.length + 2 and ego.speed < 0.05:
                self.obeyed = line.id
            can_stop = ego.speed**2 < 4 * BRAKING * (line.distance - ego.length / 2)
            if line.state in ("red", "yellow", "stop_sign") and line.id != self.obeyed and can_stop:
                room = min(room, line.distance - 1)

        # Go no faster than lets it slow in time for that, and for every limit and bend.
        allowed = np.minimum(
            route.speed_limits, np.sqrt(CORNERING / (abs(route.curvatures) + 1e-6))
        )
        allowed[route.distances > room - ego.length / 2] = 0
        way = np.maximum(route.distances - ego.speed * 0.5 - 1, 0)
        speed = min(np.sqrt(allowed**2 + 2 * BRAKING * way).min(), ego.speed + 1.2)
        speeds = np.interp(np.arange(20), [0, 5], [ego.speed, speed])
        return hairpin.Trajectory(route.at(0.1 * speeds.cumsum()), interval=0.1)
