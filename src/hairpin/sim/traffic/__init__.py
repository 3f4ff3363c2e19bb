"""Many road users on a road network, from a log or spawned on its lanes."""
