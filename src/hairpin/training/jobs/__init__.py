"""Scheduled jobs, which evaluate snapshots of the weights while training goes on."""
