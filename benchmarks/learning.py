"""Train a preset as a user would, and test it on maps that it has not seen.

    python benchmarks/learning.py race --data FOLDER --out runs/benchmarks

FOLDER holds `tracks/circuits`, `waymo/train`, `waymo/val` and `opendrive/carla`. Runs that are
already in the output folder are only tested again.
"""

import argparse
from pathlib import Path

import hairpin


def trained(preset, out, seed, **options):
    run = out / f"{preset}-{seed}"
    if not run.exists():
        result = hairpin.train(preset, out=run, seed=seed, **options)
        print(f"{run}: {result.steps:,} steps, {result.steps_per_second:,.0f} a second", flush=True)
    return run


def show(title, result, *names):
    figures = [(name, result.metrics[name]) for name in names]
    text = ", ".join(f"{name} {x.mean:.3f} ({x.low:.3f} to {x.high:.3f})" for name, x in figures)
    kilometres = sum(record.totals["distance"] for record in result.records) / 1000
    print(f"  {title}, {len(result.records):,} drives, {kilometres:,.0f} km: {text}", flush=True)


def race(data, out, seed):
    run = trained("race", out, seed, minutes=3)
    alone = {"evaluation.training_episodes": 0}
    show("generated", hairpin.evaluate(run, episodes=1000, overrides=alone), "success", "pace")
    circuits = hairpin.evaluate(run, maps=data / "tracks/circuits", episodes=150, overrides=alone)
    show("circuits", circuits, "success", "pace")


def donkey(data, out, seed):
    run = trained("donkey", out, seed, minutes=5)
    alone = {"evaluation.training_episodes": 0}
    for scene in ("generated_track", "mini_monaco"):
        result = hairpin.evaluate(run, maps=f"donkey:{scene}", episodes=100, overrides=alone)
        show(scene, result, "success", "pace")


def traffic(data, out, seed):
    run = trained("traffic", out, seed, minutes=10, maps=data / "waymo/train")
    for policy in (run, "builtin:log"):
        result = hairpin.evaluate(policy, maps=data / "waymo/val", episodes=30)
        show(str(policy), result, "success", "collision", "offroad")


def town(data, out, seed):
    def towns(*names):
        return [data / f"opendrive/carla/Town{name}.xodr" for name in names]

    run = trained("town", out, seed, minutes=10, maps=towns("01", "03", "04"))
    for name in ("safe", "bold"):
        result = hairpin.evaluate(run, maps=towns("02", "10HD"), episodes=20, conditioning=name)
        show(name, result, "infractions_per_km", "speed", "goals_per_km")


def main():
    benchmarks = {each.__name__: each for each in (race, donkey, traffic, town)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("preset", choices=benchmarks)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for seed in options.seeds:
        benchmarks[options.preset](options.data, options.out, seed)


if __name__ == "__main__":
    main()
