"""Plain planners: users' classes that see the world in metres, and need no sensor or torch."""
