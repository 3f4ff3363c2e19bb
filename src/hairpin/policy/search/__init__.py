"""Tree search on top of a network, with the environment itself as its model."""
