"""From presets, files and flags to the one validated config of a run."""
