"""Occupancy grids whose true centre line is known."""

import numpy as np
import yaml
from PIL import Image
from scipy.spatial import KDTree

FREE, UNKNOWN, WALL = 254, 205, 0
RESOLUTION, HALF_WIDTH = 0.1, 1.0
_ANGLES = np.linspace(0, 2 * np.pi, 800, endpoint=False)
_RADII = 1 + 0.12 * np.cos(3 * _ANGLES)
CENTRE = np.column_stack([15 + 9 * _RADII * np.cos(_ANGLES), 11 + 6 * _RADII * np.sin(_ANGLES)])
Y, X = (np.indices((220, 320)) + 0.5) * RESOLUTION


def draw(*lines, beyond=UNKNOWN):
    """Cells [y, x] of walled roads along `lines`."""
    away = KDTree(np.vstack(lines or [CENTRE])).query(np.dstack([X, Y]), eps=0.01)[0]
    return np.select([away < HALF_WIDTH, away < HALF_WIDTH + 0.2], [FREE, WALL], beyond)


def box(left, bottom, right, top):
    return (left < X) & (right > X) & (bottom < Y) & (top > Y)


def write_grid(folder, cells, image="map.pgm", **keys):
    folder.mkdir(exist_ok=True)
    Image.fromarray(cells[::-1].astype(np.uint8)).save(folder / image)
    usual = {"image": image, "resolution": RESOLUTION, "origin": [0.0, 0.0, 0.0], "negate": 0}
    usual |= {"occupied_thresh": 0.65, "free_thresh": 0.196}
    (folder / "map.yaml").write_text(yaml.safe_dump(usual | keys))
    return folder / "map.yaml"
