"""Tracks, towns and logs that are generated from a seed."""
