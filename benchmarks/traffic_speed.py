"""Live agent-steps a second of the traffic simulator, with observations, on one core.

    python benchmarks/traffic_speed.py WAYMO_FOLDER

The actions are IDM's, recorded beforehand, so that only the simulator is timed or touches memory.
"""

import argparse
import statistics
import time

import hairpin

STEPS, REPEATS = 400, 5


def rate(maps, sensor, worlds):
    with hairpin.make_simulator("traffic", maps, worlds, sensor=sensor, threads=1) as sim:
        driver = hairpin.load_policy("builtin:idm")
        driver.bind(sim)
        step, actions, live = sim.reset(seed=0), [], 0
        for _ in range(STEPS):
            live += step.active.sum()
            actions.append(driver.act(step.obs))
            step = sim.step(actions[-1])
        times = []
        for _ in range(REPEATS):
            sim.reset(seed=0)
            began = time.perf_counter()
            for action in actions:
                sim.step(action)
            times.append(time.perf_counter() - began)
    return live / statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("maps")
    parser.add_argument("--worlds", type=int, nargs="+", default=[256])
    options = parser.parse_args()
    for sensor in ("vector", "points"):
        for worlds in options.worlds:
            print(
                f"{sensor}, {worlds} worlds: {rate(options.maps, sensor, worlds):,.0f}", flush=True
            )


if __name__ == "__main__":
    main()
