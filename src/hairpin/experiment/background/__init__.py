"""Evaluating snapshots of the weights while training goes on."""
