"""AlphaZero: a network that learns from a search which the network itself guides."""
