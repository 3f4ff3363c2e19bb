"""Config, presets, the run folder, and the loops that train and evaluate."""
