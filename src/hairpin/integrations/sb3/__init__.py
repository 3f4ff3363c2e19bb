"""Models saved by Stable-Baselines3 (SB3), read without unpickling and without that library."""
