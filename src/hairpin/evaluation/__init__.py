"""Rollouts yield episode records; every figure is a function of those."""
