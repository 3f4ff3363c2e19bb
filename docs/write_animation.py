"""Write the README's race.webp from a camera policy: python docs/write_animation.py POLICY"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import av

import hairpin

FIRST, LAST = 230, 360  # ticks of 50 ms, in which the first test episode takes a hairpin
SETTINGS = {"sim.race.ticks": LAST + 1, "video.tile_width": 640, "evaluation.training_episodes": 0}

with tempfile.TemporaryDirectory() as folder:
    video = Path(folder) / "race.mp4"
    hairpin.evaluate(sys.argv[1], episodes=1, video=video, overrides=SETTINGS)
    with av.open(str(video)) as container:
        first, *rest = (x.to_image() for x in islice(container.decode(video=0), FIRST, LAST))

target = Path(__file__).parent / "images" / "race.webp"
first.save(target, save_all=True, append_images=rest, duration=50, quality=38, method=4, kmax=0)
print(f"{target}: {target.stat().st_size:,} bytes")
