"""The process in which a sweep's runs are trained, one after another."""

from hairpin.experiment.background.worker import Attempt, serve


def _runner() -> Attempt:
    from hairpin.experiment.sweeps.orders import OrderRunner

    return OrderRunner().attempt


if __name__ == "__main__":
    serve(_runner)
