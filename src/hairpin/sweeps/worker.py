"""The process in which a sweep's runs are trained, one after another."""

from hairpin.training.jobs.worker import Attempt, serve


def _runner() -> Attempt:
    from hairpin.sweeps.orders import OrderRunner

    return OrderRunner().attempt


if __name__ == "__main__":
    serve(_runner)
