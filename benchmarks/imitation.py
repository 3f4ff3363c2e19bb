"""Clone a driver as a user would, correct it by a residual, and test both.

    python benchmarks/imitation.py logs tub tutorial --data FOLDER --out runs/benchmarks

FOLDER holds `waymo/train`, `waymo/val` and `donkey/v2_real_car.tar.gz`. Runs that are already in
the output folder are only tested again.
"""

import argparse
import json
import time
from pathlib import Path

from learning import trained

import hairpin


def compared(base, residual, **options):
    metrics = hairpin.compare(base, residual, **options).metrics
    for name in ("success", "collision", "offroad", "ade", "fde", "pace"):
        if x := metrics.get(name):
            change = f"{x.difference:+.3f} ({x.low:+.3f} to {x.high:+.3f}), p {x.p:.3g}"
            print(f"  {name}: base {x.a:.3f}, residual {x.b:.3f}, {change}")


def logs(data, out, seed):
    base = trained("imitate", out, seed, minutes=3, maps=data / "waymo/train")
    residual = trained("residual", out, seed, minutes=5, warm_start=base)
    alone = {"evaluation.training_episodes": 0}
    plans = hairpin.evaluate(base, suite="open-loop", maps=data / "waymo/val", overrides=alone)
    for each in (plans, *plans.baselines.values()):
        figures = (
            f"{k} {x.mean:.2f} ({x.low:.2f} to {x.high:.2f})" for k, x in each.metrics.items()
        )
        print(f"  {each.policy}: {', '.join(figures)}")
    compared(base, residual, maps=data / "waymo/val")


def tub(data, out, seed):
    run = trained("imitate", out / "tub", seed, data=data / "donkey/v2_real_car.tar.gz")
    found = json.loads((run / "conclusion.json").read_text())
    for name in ("steering_mae", "steering_mse"):
        errors = ", ".join(f"{who} {error:.4f}" for who, error in found[name].items())
        print(f"  {name} on the last {found['test_records']} records: {errors}")


def tutorial(data, out, seed):
    began = time.perf_counter()
    base = trained("waypoints", out / "tutorial", seed)
    wet = {"minutes": 0.3, "overrides": {"sim.car.grip": 6}}
    residual = trained("residual", out / "tutorial", seed, warm_start=base, **wet)
    print(f"  both stages, with their reports: {time.perf_counter() - began:.0f} s")
    compared(residual / "base.safetensors", residual)


def main():
    benchmarks = {each.__name__: each for each in (logs, tub, tutorial)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="+", choices=benchmarks)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    for name in options.names:
        for seed in options.seeds:
            benchmarks[name](options.data, options.out, seed)


if __name__ == "__main__":
    main()
