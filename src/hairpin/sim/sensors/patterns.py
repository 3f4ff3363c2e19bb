"""Square patterns that repeat without a seam, for textures and shadows."""

import numpy as np
from scipy.ndimage import gaussian_filter

from hairpin.arrays import Floats

SIDE = 128
GRIT, BLOTCHES, TILES, PLANKS, DAPPLES, BARS = range(6)


def _patterns() -> Floats:
    """Flat [patterns * SIDE * SIDE]. Textures run from -1 to 1, and shadows from 0 to 1."""
    rng = np.random.default_rng(0)

    def noise(across: float, along: float) -> Floats:
        values = gaussian_filter(rng.standard_normal((SIDE, SIDE)), (across, along), mode="wrap")
        return np.asarray(values / (2 * values.std()))

    def blocks(across: int, along: int) -> Floats:
        """Each has its own shade, and a dark joint on two sides."""
        shades = rng.uniform(-0.6, 0.6, (SIDE // across, SIDE // along))
        values = np.kron(shades, np.ones((across, along))) + 0.3 * noise(0.6, along / 16)
        values[::across] = values[:, ::along] = -1
        return values

    bars = np.sin(np.arange(SIDE) * 10 * np.pi / SIDE)[:, None] + noise(12, 12)
    textures = 0.8 * noise(0.6, 0.6), noise(6, 6) + 0.3 * noise(1, 1), blocks(32, 32), blocks(8, 64)
    shadows = 8 * (noise(7, 7) + 0.4 * noise(1.5, 1.5) - 0.15), 4 * (bars - 0.6)
    stacked = np.concatenate([np.clip(textures, -1, 1), np.clip(shadows, 0, 1)])
    return np.asarray(stacked.ravel(), np.float32)


PATTERNS = _patterns()
