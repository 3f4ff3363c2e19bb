"""How training speeds up with a second worker, and what each further one would cost."""

from collections.abc import Iterator

from hairpin.bench.figures import Figure
from hairpin.bench.learners import bare_run, steady_rate, training_rate
from hairpin.config.loading import load_config
from hairpin.policy.checkpoint import load_checkpoint


def measure(seconds: float) -> Iterator[Figure]:
    for preset in "race", "traffic":
        ppo = load_config(preset).ppo
        with bare_run(preset, seconds) as run:
            alone, weights = steady_rate(run), load_checkpoint(run.best).network.parameters()
        yield Figure(f"{preset}, 1 worker", alone, "steps/s")
        for batches, name in (1, "2 workers"), (2, "2 workers, doubled batches"):
            sizes = {"ppo.worlds": batches * ppo.worlds, "ppo.minibatch": batches * ppo.minibatch}
            together = training_rate(preset, seconds, {"workers": 2, **sizes})
            yield Figure(f"{preset}, {name}", together / alone, "times that")
        step = 1000 * ppo.minibatch / ppo.epochs / alone
        yield Figure(f"{preset} step", step, "ms a gradient, collecting included, for 1 worker")
        yield Figure(f"{preset} gradient", sum(each.nbytes for each in weights) / 1000, "kB")
