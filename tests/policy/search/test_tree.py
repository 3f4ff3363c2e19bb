"""The trees alone, on small problems that are given as tables."""

import ast
import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from hairpin.config.algorithms import SearchSettings
from hairpin.policy.distributions import RowRandom, subkeys
from hairpin.policy.search import kernels
from hairpin.policy.search.tree import Priors, Trees, count_draws, halving_schedule

GAMMA, ACTIONS = 0.9, 3


class Problem:
    """A state is the actions so far. Rewards, priors and estimates are random, and wrong."""

    def __init__(self, depth, seed=0, truncates=False):
        rng = np.random.default_rng(seed)
        paths = [p for n in range(depth + 1) for p in itertools.product(range(ACTIONS), repeat=n)]
        self.depth, self.truncates = depth, truncates
        self.reward = {path: rng.normal() for path in paths}
        self.estimate = {path: rng.normal() for path in paths}
        self.prior = {path: softmax(rng.normal(size=ACTIONS) / 2) for path in paths}

    def priors(self, path):
        prior = self.prior[path][None]
        return Priors(np.array([self.estimate[path]]), prior, -np.log(prior + 1e-30))

    def q(self, path, backup):
        """Exact, by trying everything."""
        after = [(*path, action) for action in range(ACTIONS)]
        if len(path) + 1 == self.depth:
            values = [self.estimate[each] * self.truncates for each in after]
        else:
            values = [backup(self.q(each, backup)) for each in after]
        return np.array([self.reward[each] for each in after]) + GAMMA * np.array(values)

    def search(self, simulations, drawn=False, random=None, **settings):
        chosen = SearchSettings(simulations=simulations, **settings)
        self.trees = trees = Trees(1, ACTIONS, drawn, chosen, GAMMA)
        trees.start(self.priors(()), random)
        self.paths = {0: ()}
        for new in range(1, simulations + 1):
            for _, node, edge in zip(*trees.descend(), strict=True):
                self.paths[new] = path = (*self.paths[node], edge)
                over = np.array([len(path) == self.depth])
                endings = over & (not self.truncates), over & self.truncates
                trees.attach(np.array([self.reward[path]]), *endings, self.priors(path))
        return trees.summarise()


EXHAUSTIVE = {"simulations": 300, "method": "puct", "exploration": 1000, "backup": "max"}


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_maximum_backup_finds_the_exact_values(seed, truncates):
    problem = Problem(3, seed, truncates)
    found = problem.search(**EXHAUSTIVE)
    assert len(problem.paths) == 1 + 3 + 9 + 27
    np.testing.assert_allclose(found.q[0], problem.q((), np.max))


@pytest.mark.parametrize("method", ["gumbel", "puct"])
@pytest.mark.parametrize("backup", ["mean", "max"])
@pytest.mark.parametrize("seed", range(3))
def test_every_search_takes_the_best_action(method, backup, seed):
    problem = Problem(2, seed)
    found = problem.search(300, method=method, backup=backup)
    assert found.choice[0] == found.weights[0].argmax() == problem.q((), np.max).argmax()


@pytest.mark.parametrize("temperature", [1e-6, 0.3, 5.0])
def test_the_soft_maximum_has_its_closed_form(temperature):
    def soft(q):
        return temperature * logsumexp(q / temperature)

    problem = Problem(3)
    found = problem.search(temperature=temperature, **EXHAUSTIVE)
    np.testing.assert_allclose(found.q[0], problem.q((), soft), atol=1e-5)
    assert found.value[0] == pytest.approx(soft(problem.q((), soft)), abs=1e-5)


def plain_puct(problem, simulations, exploration, temperature):
    """As it is usually written: recursion, and a running sum of returns at each node."""
    counts, sums, bounds = {(): 1}, {(): problem.estimate[()]}, [problem.estimate[()]]

    def q(path):
        return problem.reward[path] + GAMMA * sums[path] / counts[path]

    def score(path, action):
        child, span = (*path, action), max(max(bounds) - min(bounds), 1e-8)
        value = q(child) if child in counts else sums[path] / counts[path]
        bonus = problem.prior[path][action] * counts[path] ** 0.5 / (1 + counts.get(child, 0))
        return (value - min(bounds)) / span + exploration * bonus

    def visit(path):
        if len(path) == problem.depth:
            value = 0.0
        elif path not in counts:
            value = problem.estimate[path]
        else:
            child = (*path, max(range(ACTIONS), key=lambda action: score(path, action)))
            entropy = -(problem.prior[path] * np.log(problem.prior[path])).sum()
            value = problem.reward[child] + temperature * entropy + GAMMA * visit(child)
        counts[path], sums[path] = counts.get(path, 0) + 1, sums.get(path, 0) + value
        bounds.extend([q(path)] if path else [])
        return value

    for _ in range(simulations):
        visit(())
    return [counts.get((action,), 0) for action in range(ACTIONS)], sums[()] / counts[()]


@pytest.mark.parametrize("temperature", [0, 0.4])
@pytest.mark.parametrize("seed", range(3))
def test_puct_and_its_mean_backup_agree_with_a_plain_version(seed, temperature):
    problem = Problem(4, seed)
    found = problem.search(60, method="puct", exploration=2, temperature=temperature)
    visits, value = plain_puct(problem, 60, 2, temperature)
    assert found.visits[0].tolist() == visits
    assert found.value[0] == pytest.approx(value, abs=1e-5)


def test_gumbel_search_gives_the_improved_policy_of_its_paper():
    problem = Problem(1)
    found, q = problem.search(12), problem.q((), np.max)
    assert sorted(found.visits[0]) == [2, 5, 5]
    sigma = 0.1 * (50 + 5) * (q - q.min()) / np.ptp(q)
    np.testing.assert_allclose(found.weights[0], softmax(np.log(problem.prior[()]) + sigma), 1e-5)


def test_halving_follows_the_papers_schedule():
    assert halving_schedule(4, 16) == (0,) * 4 + (1,) * 4 + (2, 2, 3, 3, 4, 4, 5, 5)
    assert halving_schedule(1, 3) == (0, 1, 2)


@pytest.mark.parametrize("method", ["gumbel", "puct"])
def test_an_illegal_action_is_never_tried_however_well_it_pays(method):
    problem = Problem(3)
    for path, prior in problem.prior.items():
        prior[0], problem.reward[path] = 0, 100.0 * (path[-1:] == (0,))
    for key in range(5):
        random = RowRandom(subkeys(np.zeros(1, np.uint64), key))
        found = problem.search(40, method=method, random=random)
        assert not any(0 in path for path in problem.paths.values())
        assert found.weights[0, 0] == 0 != found.choice[0]


@pytest.mark.parametrize(("simulations", "tried"), [(1, 1), (2, 2), (4, 2), (5, 3)])
def test_a_node_widens_with_the_root_of_its_visits(simulations, tried):
    found = Problem(6).search(simulations, drawn=True, method="puct")
    assert (found.visits[0] > 0).tolist() == [edge < tried for edge in range(ACTIONS)]
    assert count_draws(SearchSettings(simulations=simulations, method="puct")) == tried


def test_with_equal_values_gumbel_search_draws_from_the_prior():
    count, prior = 4000, np.array([0.6, 0.3, 0.1])
    trees = Trees(count, ACTIONS, False, SearchSettings(simulations=2), GAMMA)
    flat = Priors(np.zeros(count), np.tile(prior, (count, 1)), np.zeros((count, ACTIONS)))
    trees.start(flat, RowRandom(subkeys(np.zeros(1, np.uint64), np.arange(count))))
    for _ in range(2):
        trees.descend()
        trees.attach(np.zeros(count), *np.zeros((2, count), bool), flat)
    np.testing.assert_allclose(np.bincount(trees.summarise().choice) / count, prior, atol=0.03)


def test_the_kernels_use_no_code_whose_change_their_cache_would_miss():
    source = ast.parse(Path(kernels.__file__).read_text(encoding="utf-8"))
    imported = {node.module for node in ast.walk(source) if isinstance(node, ast.ImportFrom)}
    assert imported == {"hairpin.arrays", "hairpin.sim.jit"}
