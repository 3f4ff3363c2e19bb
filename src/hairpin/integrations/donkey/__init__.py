"""The Donkey simulator's protocol: a server that stands in for Unity, and a client of either."""
