"""Start-up time and memory of training on many logged scenes. Linux only, as it reads /proc.

    python benchmarks/many_scenes.py WAYMO_JSON_FOLDER SCRATCH_FOLDER

The scenes are copies of the given ones, each with its agents shifted by a different amount.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

import hairpin
from hairpin.config.loading import load_config
from hairpin.loading.environments import make_training_environment
from hairpin.maps.sets import fingerprints, read_maps


def megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def write_copies(source, folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    originals = sorted(source.iterdir())
    for first, original in enumerate(originals):
        content = original.read_bytes()
        scene = orjson.loads(gzip.decompress(content) if original.suffix == ".gz" else content)
        for index in range(first, count, len(originals)):
            for agent in scene["objects"]:
                agent["position"][0]["x"] += 0.002
            if not (path := folder / f"{index:05d}.json").exists():
                path.write_bytes(orjson.dumps(scene))


def train(folder, minutes):
    began, first_update = time.perf_counter(), []

    def on_progress(_):
        first_update.append(time.perf_counter() - began)

    with tempfile.TemporaryDirectory() as out:
        result = hairpin.train(
            "traffic", out=out, maps=folder, minutes=minutes, on_progress=on_progress
        )
    print(f"first update after {first_update[0]:.0f} s, {result.steps_per_second:,.0f} steps/s")
    print(f"peak memory {megabytes('VmHWM'):,.0f} MB")


def resample(folder, times, scenes):
    """Small pools, changed at every step."""
    changes = {"training.pool": 8, "training.resample_steps": 1, "training.variants": []}
    config = load_config("traffic", changes | {"ppo.worlds": 16})
    maps = read_maps([folder], config.maps)
    print(f"{len(fingerprints(maps)):,} distinct scenes")
    env = make_training_environment(config, maps[:scenes], config.ppo.worlds)
    env.reset()
    for turn in range(1, times + 1):
        env.step(np.zeros((env.num_agents, 2)))
        if turn % (times // 5) == 0:
            print(f"{megabytes('VmRSS'):,.0f} MB after {turn:,} resamples", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--scenes", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--only", choices=["copy", "train", "resample"])
    options = parser.parse_args()
    if options.only == "copy":
        write_copies(options.source, options.scratch, options.scenes)
    elif options.only == "train":
        train(options.scratch, options.minutes)
    elif options.only == "resample":
        resample(options.scratch, times=1000, scenes=200)
    else:
        # A process for each, so that one's memory is not charged to the next. The first
        # training fills the cache.
        for part in ("copy", "train", "train", "resample"):
            subprocess.run([sys.executable, *sys.argv, "--only", part], check=True)


if __name__ == "__main__":
    main()
