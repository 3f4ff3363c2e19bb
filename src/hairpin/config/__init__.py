"""The tree of settings, presets, suites, TOML files and overrides. It needs no torch or Numba."""
