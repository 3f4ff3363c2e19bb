"""The flaws of a model car's drive and camera. They follow from the seed, and need no state."""

from hairpin.sim.jit import Record, kernel
from hairpin.sim.state import draw_from_seed

_THROTTLE, _FRAMES = range(2)  # streams of draws
_SAGGING_SECONDS = 30.0


@kernel
def weaken_throttle(world: Record, body: Record, throttle: float, dt: float, most: float) -> float:
    """Return what is left of a throttle after its dead band, the battery's sag and its lag."""
    dead_band = most / 2 * draw_from_seed(world, _THROTTLE, 0)
    sag = most * draw_from_seed(world, _THROTTLE, 1) * min(world.tick * dt / _SAGGING_SECONDS, 1.0)
    lag = 2 * most * draw_from_seed(world, _THROTTLE, 2)
    if throttle > 0:
        throttle = max(throttle - dead_band, 0.0) / (1 - dead_band) * (1 - sag)
    return float(throttle + lag * (body.pedal - throttle))


@kernel
def drops_frame(world: Record, most: float) -> bool:
    share = most * draw_from_seed(world, _FRAMES, 0)
    return draw_from_seed(world, _FRAMES, 1 + world.tick) < share
