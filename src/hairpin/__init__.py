"""Hairpin."""
