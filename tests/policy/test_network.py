import numpy as np
import pytest
import torch
from gymnasium import spaces

from hairpin.config.network import NetworkSettings
from hairpin.errors import InputError
from hairpin.policy.encoders import Standardiser
from hairpin.policy.network import ActorCritic


def network(box, **settings):
    torch.manual_seed(0)
    return ActorCritic(spaces.Dict(obs=box), spaces.Discrete(2), NetworkSettings(**settings))


def test_running_statistics_are_those_of_everything_seen():
    values = np.random.default_rng(0).normal([5, -2], [3, 0.1], (100, 2)).astype(np.float32)
    values[60:] += 4
    standardiser = Standardiser(2)
    for part in np.split(values, [1, 30, 60]):
        standardiser.update_statistics(torch.from_numpy(part))
    expected = (values - values.mean(axis=0)) / values.std(axis=0)
    np.testing.assert_allclose(standardiser(torch.from_numpy(values)), expected, atol=1e-4)


@torch.no_grad()
def test_rescaling_the_critic_changes_no_prediction():
    net, obs = network(spaces.Box(-1, 1, (3,))), {"obs": torch.randn(9, 3)}
    before = net(obs, torch.zeros(9, 0)).value
    net.rescale_value(torch.tensor(30.0), torch.tensor(7.0))
    np.testing.assert_allclose(net(obs, torch.zeros(9, 0)).value, before, atol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("size", [(2, 5), (20, 30), (64, 70)])
def test_channels_may_come_first_or_last(size):
    last, first = (network(spaces.Box(0, 255, s, np.uint8)) for s in [(*size, 1), (1, *size)])
    images, state = torch.randint(256, (3, *size), dtype=torch.uint8), torch.zeros(3, 0)
    expected = last({"obs": images[..., None]}, state).value
    np.testing.assert_allclose(first({"obs": images[:, None]}, state).value, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"convolutions": [(8, 9, 1)]}, "leave nothing of 'obs'"),
        ({"encoder": "torch.nn:Linear"}, "Cannot make the encoder"),
        ({"encoder": "builtins:dict"}, "not a torch module"),
        ({"encoder": "torch.nn:Identity"}, r"\[batch, features\]"),
        ({"encoder": "torch.nn:Nothing"}, "nothing called 'Nothing'"),
    ],
)
def test_a_network_that_cannot_be_built_is_refused_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        network(spaces.Box(0, 255, (8, 8, 3), np.uint8), **settings)
