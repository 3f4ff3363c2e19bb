"""The intelligent driver model as a plain planner, to start your own from.

Compare it with: hairpin compare builtin:idm examples/idm_planner.py:Idm --suite routes --trust-code
"""

import numpy as np

import hairpin

ACCELERATION, BRAKING, CORNERING = 2.0, 2.5, 2.2  # m/s², all comfortable
HARDEST_FOR_YELLOW = 3.5  # m/s²
GAP, HEADWAY = 2.0, 1.2  # metres at a standstill, and seconds
USUAL_SPEED = 13.9  # m/s, where there is no limit
ELBOW_ROOM = 0.35  # metres
FORESIGHT = 3.0  # seconds for which crossing traffic is expected to keep its velocity


def follow(speed, gap, its_speed=0.0):
    """Return the acceleration that keeps a safe distance to something `gap` metres ahead."""
    closing = speed * (speed - its_speed) / (2 * np.sqrt(ACCELERATION * BRAKING))
    wanted_gap = GAP + np.maximum(speed * HEADWAY + closing, 0)
    return ACCELERATION * (1 - (wanted_gap / np.maximum(gap, 0.1)) ** 2)


class Idm:
    def __init__(self):
        self.obeyed = set()  # the stop signs ahead at which it has stood still

    def plan(self, view: hairpin.PlannerView) -> hairpin.Controls:
        ego, speed = view.ego, max(view.ego.speed, 0.0)
        horizon = ego.length + 8 + speed * HEADWAY + speed**2 / (2 * BRAKING)
        acceleration = min(
            ACCELERATION * (1 - (speed / self.cruising_speed(view)) ** 4),
            follow(speed, self.gap_to_line(view) + GAP - 1),
            follow(speed, *self.obstructions(view, horizon)).min(initial=np.inf),
        )
        # Pure pursuit, from the rear axle.
        ahead, left = ego.to_local(view.route.at(0.45 * ego.length + 0.8 + 0.35 * speed))
        curvature = 2 * left / ((ahead + ego.wheelbase / 2) ** 2 + left**2)
        return hairpin.Controls(
            acceleration=acceleration, steering_angle=np.arctan(curvature * ego.wheelbase)
        )

    def cruising_speed(self, view):
        """Return the speed from which it can slow gently for every limit and bend."""
        route = view.route
        limits = np.where(np.isinf(route.speed_limits), USUAL_SPEED, route.speed_limits)
        allowed = np.minimum(limits**2, CORNERING / (abs(route.curvatures) + 1e-6))
        way = np.maximum(route.distances - view.ego.length / 2, 0)
        return np.sqrt((allowed + BRAKING * way).min())

    def gap_to_line(self, view):
        """Return the metres from its front to the first line that it has to stop at."""
        self.obeyed &= {line.id for line in view.route.signals}
        for line in view.route.signals:
            gap = line.distance - view.ego.length / 2
            if line.state == "stop_sign" and gap < 5 and view.ego.speed < 0.1:
                self.obeyed.add(line.id)
            can_stop = view.ego.speed**2 < 2 * HARDEST_FOR_YELLOW * gap
            must_stop = {"red": True, "yellow": can_stop, "stop_sign": line.id not in self.obeyed}
            if gap > 0 and must_stop.get(line.state):
                return gap
        return np.inf

    def obstructions(self, view, horizon):
        """Return the gaps to wherever someone is or will be in the way, and their speeds there."""
        ego, route, others = view.ego, view.route, view.others
        ahead, left = ego.to_local(others.positions).T
        is_behind = (
            (ahead < 0) & (abs(left) < ego.width) & (np.cos(others.headings - ego.heading) > 0)
        )
        is_near = np.hypot(ahead, left) < horizon + 6 + FORESIGHT * abs(others.speeds)
        near = is_near & ~is_behind & (abs(others.elevations - ego.elevation) < 6)
        wanted = (route.distances >= ego.length / 2) & (route.distances < horizon)

        # From here on there is a row for each road user, and a column for each point of the route.
        headings, speeds = others.headings[near, None], others.speeds[near, None]
        lengths, widths = others.sizes[near].T[..., None]
        offsets = route.points[wanted] @ (1, 1j) - (others.positions[near] @ (1, 1j))[:, None]
        seen = offsets * np.exp(-1j * headings)  # ahead of each road user, and to its left
        angles = headings - route.headings[wanted]
        alike, across = np.cos(angles), abs(np.sin(angles))
        # On a narrow street, two cars that left each other the usual room would wait for ever.
        room = ego.width / 2 + np.where((alike < -0.9) & (ego.speed < 3), 0.03, ELBOW_ROOM)
        lengthwise = lengths / 2 + room * across + abs(alike) / 2
        sideways = widths / 2 + room * abs(alike) + across / 2
        in_its_path = (abs(seen.imag) < sideways) & (seen.real > -lengthwise)
        aside = abs((offsets * np.exp(-1j * route.headings[wanted])).imag)
        reaches = aside < room + (lengths * across + widths * abs(alike)) / 2

        to_go, gaps = seen.real - lengthwise, route.distances[wanted] - ego.length / 2
        is_there = in_its_path & (to_go < 0) & reaches
        comes_first = to_go < speeds * np.minimum(FORESIGHT, gaps / max(ego.speed, 1))
        crosses = in_its_path & (to_go >= 0) & (alike > -0.9) & comes_first
        gaps = np.where(is_there, gaps - 0.5, np.where(crosses, gaps - room, np.inf))
        first = np.arange(len(gaps)), gaps.argmin(axis=1)
        return gaps[first], np.maximum(speeds * alike * is_there, 0)[first]
