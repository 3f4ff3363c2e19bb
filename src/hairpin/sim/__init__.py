"""The batched simulator: state, dynamics, contact, tasks and sensors."""

VERSION = 2
"""Records and training states carry it. Raise it when rules, rewards or generators change."""
