"""Policies: networks, scripted drivers and their checkpoints."""
