"""Training and evaluating in several processes, started by `--workers` or by torchrun."""
