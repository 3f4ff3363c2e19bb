"""Searching for good settings: trials, then finals on fresh seeds, then one test."""
