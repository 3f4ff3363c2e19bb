"""Train AlphaZero as a user would and test it, or measure what search adds to a racing policy.

    python benchmarks/search.py pendulum
    python benchmarks/search.py cartpole --minutes 0.5 --search.method puct --out runs/puct
    python benchmarks/search.py racing

Runs that are already in the output folder are only tested again.
"""

import argparse
import sys
from pathlib import Path

import hairpin
from hairpin.cli.arguments import split_overrides

TASKS = {
    "pendulum": ("Pendulum-v1", 3),
    "cartpole": ("CartPole-v1", 2),
    "catch": (f"{Path(__file__).parents[1] / 'examples' / 'catch.py'}:Catch", 3),
}
RACING_STEPS = 150_000  # so few that the policy still fails often


def alphazero(run, seed, options):
    env, minutes = TASKS[options.task]
    if not run.exists():
        budget = {"steps": options.steps} if options.steps else {"minutes": minutes}
        budget = {"minutes": options.minutes} if options.minutes else budget
        trained = hairpin.train(
            "alphazero", env=env, out=run, seed=seed, overrides=options.overrides, **budget
        )
        print(f"{run}: {trained.steps:,} steps in {trained.seconds:.0f} s", flush=True)
    for title, search in ("with search", None), ("without", 0):
        x = hairpin.evaluate(run, episodes=100, search=search, trust_code=True).metrics["return"]
        print(f"  {title}: return {x.mean:.2f} ({x.low:.2f} to {x.high:.2f})", flush=True)


def racing(run, seed, options):
    if not run.exists():
        plain = {"sim.sensor": "vector", "checkpoint.count": 1, "background.mode": "off"}
        steps = options.steps or RACING_STEPS
        hairpin.train("race", out=run, seed=seed, steps=steps, overrides=plain)
    result = hairpin.compare(run, run, search=(0, 32), episodes=128, overrides=options.overrides)
    for name in ("success", "pace"):
        x = result.metrics[name]
        change = f"{x.difference:+.3f} ({x.low:+.3f} to {x.high:+.3f}), p {x.p:.2g}"
        print(f"{run}: {name} {x.a:.3f} alone, {x.b:.3f} with search, {change}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=[*TASKS, "racing"])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    flags, overrides = split_overrides(sys.argv[1:])
    options = parser.parse_args(flags, argparse.Namespace(overrides=overrides))
    for seed in options.seeds:
        benchmark = racing if options.task == "racing" else alphazero
        benchmark(options.out / f"{options.task}-{seed}", seed, options)


if __name__ == "__main__":
    main()
