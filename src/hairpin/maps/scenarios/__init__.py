"""Scenarios as maps: their files, their roads and the built-in library."""
