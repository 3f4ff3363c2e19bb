"""Ways to learn a policy. Each algorithm reads in one file."""
