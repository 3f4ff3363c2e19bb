"""Autograd on the network itself is the reference for everything here."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from hairpin.algorithms.fused.network import fuse
from hairpin.algorithms.ppo_loss import Coefficients, Targets, compute_gaussian_loss, compute_loss
from hairpin.config.network import NetworkSettings
from hairpin.policy.distributions import Gaussian
from hairpin.policy.network import ActorCritic, as_tensors

IMAGE, FLOAT_IMAGE = spaces.Box(0, 255, (18, 40, 3), np.uint8), spaces.Box(0, 1, (9, 7, 1))
VECTOR, TABLE = spaces.Box(-50, 50, (301,)), spaces.Box(-1, 1, (3, 5))
CONVOLUTIONS = {"convolutions": [(16, 4, 2), (16, 3, 2)], "fit_kernels": True}
CASES = {
    "race": ({"camera": IMAGE, "state": TABLE}, CONVOLUTIONS | {"trunk": [32], "heads": []}),
    "traffic": ({"vector": VECTOR}, {"trunk": [128, 96, 64], "heads": []}),
    "odd widths": ({"a": TABLE, "b": VECTOR}, {"trunk": [17], "heads": [5, 33]}),
    "heads alone": ({"a": TABLE}, {"trunk": [], "heads": [16], "normalise": False}),
    "no hidden layer": ({"a": TABLE}, {"trunk": [], "heads": [], "distribution": "beta"}),
    "two images": (
        {"a": TABLE, "b": FLOAT_IMAGE, "c": IMAGE},
        {"convolutions": [(5, 3, 2), (20, 2, 1)], "image_features": 0, "trunk": [], "heads": [8]},
    ),
}


def make(observed, settings):
    torch.manual_seed(0)
    settings = NetworkSettings(**{"activation": "relu"} | settings)
    return ActorCritic(spaces.Dict(observed), spaces.Box(-1, 1, (2,)), settings)


def draw(space, count):
    space.seed(count)
    return as_tensors({k: np.stack([x.sample() for _ in range(count)]) for k, x in space.items()})


@pytest.mark.parametrize("count", [1, 6, 23, 300])
@pytest.mark.parametrize("case", CASES)
def test_passes_give_the_outputs_and_gradients_of_autograd(case, count):
    network = make(*CASES[case])
    fused, obs = fuse(network, threads=3), draw(network.observation_space, 40)
    fused.fewest_rows = 11
    network.update_statistics({key: values[:2] for key, values in obs.items()})  # so some clip
    network.rescale_value(torch.tensor(3.0), torch.tensor(0.25))
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    rows = torch.randint(40, (count,))
    ours = fused(obs, rows)
    theirs = network.heads(network.features({key: values[rows] for key, values in obs.items()}))
    given = [torch.randn_like(each) for each in theirs]
    results = [(*x, *torch.autograd.grad(x, fused.weights, given)) for x in (ours, theirs)]
    assert len(fused.weights) == len([*network.parameters()]) - (case != "no hidden layer")
    for got, expected in zip(*results, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


@pytest.mark.parametrize(
    ("observed", "settings"),
    [
        (TABLE, {"activation": "tanh"}),
        (TABLE, {"lstm": 4}),
        (TABLE, {"squash": True}),
        (TABLE, {"separate_encoders": True}),
        (TABLE, {"sets": ["a"]}),
        (TABLE, {"fixed_statistics": ["a"]}),
        (VECTOR, {"trunk": [2000]}),
        (spaces.Box(0, 1, (3, 9, 9)), {}),
        (spaces.Box(0, 1, (3,), np.float64), {}),
    ],
)
def test_other_networks_are_left_to_torch(observed, settings):
    assert fuse(make({"a": observed}, settings)) is None


@pytest.mark.parametrize("high", [1.0, np.inf])
def test_the_gaussian_loss_has_the_terms_and_gradients_of_autograd(high):
    torch.manual_seed(0)
    gaussian = Gaussian(spaces.Box(np.float32([-1, -2, -1]), np.float32([1, 2, high])), 0.7)
    gaussian.log_std.data += torch.tensor([0.0, 0.3, -0.4])
    before, rows = torch.randn(200, 3), torch.randint(200, (150,))
    samples = before + 0.7 * torch.randn(200, 3)
    log_probs = gaussian.log_prob(before, samples).detach()
    targets = Targets(samples, log_probs, torch.randn(200), torch.randn(200), 2 * torch.rand(200))
    output = (before[rows] + 0.1 * torch.randn(150, 3)).requires_grad_()
    inputs, results = (output, torch.randn(150, requires_grad=True), gaussian.log_std), []
    for compute in compute_gaussian_loss, compute_loss:
        loss, terms = compute(gaussian, *inputs[:2], targets, rows, Coefficients(0.2, 0.4, -0.3, 2))
        results.append((loss, terms, torch.autograd.grad(3 * loss, inputs)))
    assert 0.1 < terms["clip_fraction"] < 0.9
    torch.testing.assert_close(*results)
