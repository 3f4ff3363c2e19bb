import numpy as np
import pytest

from hairpin.config.suites import Suite, load_suite
from hairpin.evaluation.result import Evaluation
from hairpin.runs.records import EpisodeRecord, Event

TRAFFIC = ("collision", "at_fault", "offroad", "red_light", "overspeed", "goal", "hit")


@pytest.fixture(scope="session")
def record():
    """Makes the record of a traffic agent, by default on a map of its own."""

    def make(episode, *events, agent=0, scene=None, success=None, score=0.0, **totals):
        scene = scene or f"map-{episode}"
        return EpisodeRecord(
            episode=episode,
            agent=agent,
            scene=scene,
            fingerprint=f"of {scene}",
            seed=episode,
            outcome="success" if success else "time_limit",
            success=success,
            episode_return=score,
            totals={"seconds": 10.0, "distance": 100.0, **totals},
            events=tuple(Event(0, name, True) for name in events),
            actions=np.zeros((3, 2), np.float32),
            watched=TRAFFIC,
        )

    return make


@pytest.fixture(scope="session")
def evaluation():
    def make(records, *require, metrics=(), **facts):
        suite = Suite(name="own", metrics=metrics) if metrics else load_suite("unseen")
        return Evaluation(
            suite.model_copy(update={"require": require}), "policy", records, 1.0, **facts
        )

    return make
