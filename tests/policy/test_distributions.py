import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import special, stats

from hairpin.errors import InputError
from hairpin.policy.distributions import distribution_for

BOX = spaces.Box(np.float32([0, -4]), np.float32([10, 0]))
CHOICES = spaces.MultiDiscrete([2, 3], start=[5, -1])

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture
def without_gradients():
    with torch.no_grad():
        yield


def continuous_case(kind):
    """A distribution, one row of output for it, and SciPy's twin of each dimension."""
    if kind == "gaussian":
        output, twins = [0.3, -0.8], [stats.norm(0.3, 0.5), stats.norm(-0.8, 0.5)]
    else:
        output = [2.0, -1.0, 0.5, 3.0]
        alpha, beta = 1 + np.logaddexp(0, output).reshape(2, 2)
        twins = [stats.beta(a, b, loc=-1, scale=2) for a, b in zip(alpha, beta, strict=True)]
    return distribution_for(BOX, kind, 0.5), torch.tensor([output]), twins


@pytest.mark.parametrize("kind", ["gaussian", "beta"])
def test_continuous_samples_densities_and_entropy_are_scipys(kind):
    distribution, output, twins = continuous_case(kind)
    outputs = output.expand(4000, -1)
    samples = distribution.sample(outputs, np.random.default_rng(0))
    columns = list(zip(twins, samples.numpy().T, strict=True))
    assert all(stats.kstest(column, twin.cdf).pvalue > 0.01 for twin, column in columns)
    assert abs(np.corrcoef(samples.T)[0, 1]) < 0.05
    expected = sum(twin.logpdf(column) for twin, column in columns)
    np.testing.assert_allclose(distribution.log_prob(outputs, samples), expected, atol=1e-3)
    entropy = sum(twin.entropy() for twin in twins)
    assert distribution.entropy(output).item() == pytest.approx(entropy, rel=1e-5)
    means = [twin.mean() for twin in twins]
    np.testing.assert_allclose(distribution.best(output)[0], means, rtol=1e-5)


def test_categorical_samples_probabilities_and_entropy_are_scipys():
    distribution = distribution_for(CHOICES, "gaussian", 1.0)
    logits = np.float32([0.5, -0.5, 0.0, 2.0, 1.0])
    first, second = special.softmax(logits[:2]), special.softmax(logits[2:])
    joint, outputs = np.outer(first, second), torch.from_numpy(logits).expand(4000, -1)
    samples = distribution.sample(outputs, np.random.default_rng(0))
    a, b = samples.numpy().T
    expected = 4000 * joint.ravel().astype(float) / joint.sum(dtype=float)
    assert stats.chisquare(np.bincount(3 * a + b), expected).pvalue > 0.01
    np.testing.assert_allclose(distribution.log_prob(outputs, samples).exp(), joint[a, b], 1e-5)
    assert distribution.entropy(outputs)[0].item() == pytest.approx(stats.entropy(joint.ravel()))
    assert distribution.to_action(distribution.best(outputs[:1]).numpy()).tolist() == [[5, 0]]


def test_samples_are_scaled_and_clipped_to_the_box():
    samples = np.float32([[-1, 1], [0, 0.5], [7, -7]])
    actions = distribution_for(BOX, "gaussian", 1.0).to_action(samples)
    assert actions.tolist() == [[0, 0], [5, -1], [10, -4]]


def test_an_unbounded_dimension_is_taken_as_it_is_and_refused_by_beta():
    space = spaces.Box(np.float32([-np.inf, 0]), np.inf)
    actions = distribution_for(space, "gaussian", 1.0).to_action(np.float32([[-7, 7], [3, -3]]))
    assert actions.tolist() == [[-7, 7], [3, 0]]
    with pytest.raises(InputError, match="finite bounds"):
        distribution_for(space, "beta", 1.0)


def test_a_discrete_action_is_a_scalar_counted_from_the_start_of_its_space():
    distribution = distribution_for(spaces.Discrete(3, start=-1), "gaussian", 1.0)
    best = distribution.best(torch.tensor([[9.0, 0, 0], [0, 0, 9.0]]))
    assert distribution.to_action(best.numpy()).tolist() == [-1, 1]


def test_only_a_gaussian_mean_beyond_a_finite_bound_overshoots():
    half_open = spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    means = torch.tensor([[0.9, -3.0], [-1.5, 2.0]])
    assert distribution_for(BOX, "gaussian", 0.5).overshoot(means).tolist() == [4, 1.25]
    assert distribution_for(half_open, "gaussian", 0.5).overshoot(means).tolist() == [0, 0.25]
    assert not distribution_for(BOX, "beta", 0.5).overshoot(means.repeat(1, 2)).any()
