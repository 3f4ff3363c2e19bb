import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import special, stats

from hairpin.errors import InputError
from hairpin.policy.distributions import RowRandom, make_distribution, subkeys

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
    return make_distribution(BOX, kind, 0.5), torch.tensor([output]), twins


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
    distribution = make_distribution(CHOICES, "gaussian", 1.0)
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
    actions = make_distribution(BOX, "gaussian", 1.0).to_action(samples)
    assert actions.tolist() == [[0, 0], [5, -1], [10, -4]]


def test_an_unbounded_dimension_is_taken_as_it_is_and_refused_by_beta():
    space = spaces.Box(np.float32([-np.inf, 0]), np.inf)
    actions = make_distribution(space, "gaussian", 1.0).to_action(np.float32([[-7, 7], [3, -3]]))
    assert actions.tolist() == [[-7, 7], [3, 0]]
    with pytest.raises(InputError, match="finite bounds"):
        make_distribution(space, "beta", 1.0)


def test_a_discrete_action_is_a_scalar_counted_from_the_start_of_its_space():
    distribution = make_distribution(spaces.Discrete(3, start=-1), "gaussian", 1.0)
    best = distribution.best(torch.tensor([[9.0, 0, 0], [0, 0, 9.0]]))
    assert distribution.to_action(best.numpy()).tolist() == [-1, 1]


def test_only_a_gaussian_mean_beyond_a_finite_bound_overshoots():
    half_open = spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    means = torch.tensor([[0.9, -3.0], [-1.5, 2.0]])
    assert make_distribution(BOX, "gaussian", 0.5).overshoot(means).tolist() == [4, 1.25]
    assert make_distribution(half_open, "gaussian", 0.5).overshoot(means).tolist() == [0, 0.25]
    assert not make_distribution(BOX, "beta", 0.5).overshoot(means.repeat(1, 2)).any()


def squashed_case(components):
    """One dimension: the distribution, an output, and the density of its actions on a fine grid."""
    box = spaces.Box(np.float32([0]), np.float32([10]))
    distribution = make_distribution(box, "mixture", 0.5, components)
    output = torch.tensor([[0.0, -0.9, 0.3, 1.0, 0.8, -0.5][: 3 * components]])
    parts = [each[0].numpy().ravel() for each in distribution.describe(output).values()]
    grid = np.linspace(-1, 1, 20001)[1:-1]
    before = sum(w * stats.norm(m, s).pdf(np.arctanh(grid)) for w, m, s in zip(*parts, strict=True))
    return distribution, output, grid, before / (1 - grid**2)


@pytest.mark.parametrize("components", [1, 2])
def test_squashed_samples_density_and_entropy_follow_the_change_of_variables(components):
    distribution, output, grid, density = squashed_case(components)
    samples = torch.from_numpy(np.arctanh(grid)[:, None]).float()
    found = distribution.log_prob(output.expand(len(grid), -1), samples).exp()
    np.testing.assert_allclose(found, density, rtol=1e-3, atol=1e-6)
    entropy = np.trapezoid(special.entr(density), grid)
    assert distribution.entropy(output).item() == pytest.approx(entropy, abs=0.02)
    draws = distribution.sample(output.expand(4000, -1), np.random.default_rng(0))
    actions, shares = distribution.to_action(draws.numpy())[:, 0], density.cumsum() / density.sum()
    assert stats.kstest(actions, lambda x: np.interp(x / 5 - 1, grid, shares)).pvalue > 0.01


def test_a_mixture_acts_by_its_heaviest_component():
    distribution, output, *_ = squashed_case(2)
    assert distribution.best(output) == distribution.describe(output)["centres"][0, 1]


@pytest.mark.parametrize("kind", ["gaussian", "beta"])
def test_rows_with_their_own_random_numbers_follow_the_distribution_in_any_batch(kind):
    distribution, output, twins = continuous_case(kind)
    keys = subkeys(np.zeros(1, np.uint64), np.arange(3000))
    samples = distribution.sample(output.expand(3000, -1), RowRandom(keys))
    for twin, column in zip(twins, samples.numpy().T, strict=True):
        assert stats.kstest(column, twin.cdf).pvalue > 0.01
    assert abs(np.corrcoef(samples.T)[0, 1]) < 0.05
    np.testing.assert_allclose(
        distribution.sample(output, RowRandom(keys[7:8]))[0], samples[7], 1e-5
    )


def test_the_divergence_of_gaussians_is_torchs():
    ours, theirs = make_distribution(BOX, "gaussian", 0.5), make_distribution(BOX, "gaussian", 0.2)
    output, other = torch.randn(2, 5, 2, generator=torch.Generator().manual_seed(0))
    normals = torch.distributions.Normal(output, 0.5), torch.distributions.Normal(other, 0.2)
    expected = torch.distributions.kl_divergence(*normals).sum(1)
    torch.testing.assert_close(ours.divergence(output, theirs, other, output), expected)


def test_the_estimated_divergence_has_the_gradient_of_the_true_one():
    distribution = make_distribution(spaces.Discrete(3), "gaussian", 0.5)
    logits, other = torch.tensor([0.5, -1, 0], requires_grad=True), torch.tensor([-1, 0.3, 1])
    with torch.enable_grad():
        choices = (torch.distributions.Categorical(logits=x) for x in (logits, other))
        (expected,) = torch.autograd.grad(torch.distributions.kl_divergence(*choices), logits)
        given = logits.expand(3, 3), distribution, other.expand(3, 3), torch.arange(3)[:, None]
        mean = distribution.divergence(*given) @ logits.softmax(0).detach()
        torch.testing.assert_close(torch.autograd.grad(mean, logits)[0], expected)
