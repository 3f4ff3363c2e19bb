"""Scenes: the one type that every map becomes, with its readers and generators."""
