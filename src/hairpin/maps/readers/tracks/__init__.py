"""Readers of race tracks. Each finds `TrackPoints`, from which `points` builds the scene."""
