"""Compiling a simulator's largest kernels side by side, in helper processes.

A helper builds a small simulator of the same kind, and calls one part of it on worlds where nothing
has begun. That does nothing but compile the kernels into the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hairpin.config.sim.simulator import SimSettings
from hairpin.distributed.helpers import delegate
from hairpin.maps.collection import Entry, LazyScenes
from hairpin.sim.kernel_cache import announce_compiling, open_cache

_WORLDS = _SLOTS = 2  # With one, Numba would take some arrays for another type.
_EVERYWHERE = slice(None)
_delegated: set[str] = set()


def precompile(make: Callable[..., Any], scene: Entry, settings: SimSettings) -> None:
    """Start helpers on the parts that no helper has compiled yet. `make` builds the simulator."""
    # The longest comes first. This process starts with `_begin`, unless a helper has got to it.
    longest = (_observe, _advance) if settings.sensor == "camera" else (_advance, _observe)
    kind = settings.task, settings.sensor, settings.traffic.start == "route"
    for part in *longest, _begin, _show:
        key = f"precompiled {kind} {part.__name__}"
        if key not in _delegated and open_cache("kernels").read(key) is None:
            _delegated.add(key)
            if not delegate(partial(_compile, part, key, make, scene, settings)).cancelled():
                announce_compiling()


def _compile(
    part: Callable[[Any], None],
    key: str,
    make: Callable[..., Any],
    scene: Entry,
    settings: SimSettings,
) -> None:
    with make(LazyScenes([scene]), settings, worlds=_WORLDS, slots=_SLOTS, threads=1) as sim:
        part(sim)
    open_cache("kernels").write(key, b"")


def _begin(sim: Any) -> None:
    sim.task.begin(_EVERYWHERE, np.zeros(_WORLDS, bool))


def _show(sim: Any) -> None:
    """Call what videos and the report need."""
    sim.task.signal_states(_EVERYWHERE)
    sim.task.routes_ahead(_EVERYWHERE, np.zeros((_WORLDS, sim.task.slots), bool), 2, 1.0)


def _advance(sim: Any) -> None:
    space = sim.action_space
    sim.task.advance(_EVERYWHERE, np.zeros((_WORLDS, sim.task.slots, *space.shape), space.dtype))


def _observe(sim: Any) -> None:
    shape = _WORLDS, sim.task.slots
    out = {key: np.zeros(shape + x.shape, x.dtype) for key, x in sim.observation_space.items()}
    for sensor in sim.sensors:
        sensor.observe(_EVERYWHERE, np.zeros(shape, bool), out)
