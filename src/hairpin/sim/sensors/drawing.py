"""The report's way to the signals' colours, until it reads the world view."""

from hairpin.sim.sensors.camera.drawing import SIGNAL_COLOURS

__all__ = ["SIGNAL_COLOURS"]
