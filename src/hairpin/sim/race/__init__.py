"""Racing: lap a track as fast as grip allows without leaving it."""
