import numpy as np
import pytest
import torch
from torch.nn import functional

from hairpin.config.loading import load_config, preset_names
from hairpin.config.network import NetworkSettings
from hairpin.policy.encoders import ImageEncoder

RACE = load_config("race").network


def seen_pixels(shape, settings):
    """[height, width] whether each pixel can change the features."""
    encoder = ImageEncoder("image", shape, False, settings)
    for weight in encoder.parameters():
        torch.nn.init.constant_(weight, 0.01)  # so that no unit is switched off
    image = torch.ones(1, *shape, requires_grad=True)
    encoder(image).sum().backward()
    return (image.grad[0] > 0).all(2).numpy()


@pytest.mark.parametrize("settings", [RACE, load_config("town").network], ids=["race", "default"])
def test_a_new_network_sees_every_pixel_at_any_size(settings):
    for height, width in [*zip(range(12, 84), range(90, 18, -1), strict=True), (120, 160)]:
        assert seen_pixels((height, width, 3), settings).all(), (height, width)


def test_without_fitted_kernels_it_is_the_plain_convolution_that_was_released():
    settings = NetworkSettings(convolutions=RACE.convolutions, image_features=0, normalise=False)
    assert np.flatnonzero(~seen_pixels((18, 40, 3), settings).all(1)).tolist() == [16, 17]
    encoder = ImageEncoder("image", (18, 40, 3), False, settings)
    images = torch.rand(2, 18, 40, 3, generator=torch.Generator().manual_seed(0))
    maps = images.permute(0, 3, 1, 2)
    for layer, kernel in zip(encoder.convolutions[::2], (4, 3), strict=True):
        assert layer.weight.shape[2:] == (kernel, kernel)
        maps = functional.conv2d(maps, layer.weight, layer.bias, stride=2).relu()
    assert torch.equal(encoder(images), maps.permute(0, 2, 3, 1).flatten(1))


@pytest.mark.parametrize("preset", sorted(set(preset_names()) - {"residual"}))
def test_every_preset_that_makes_a_network_fits_its_kernels(preset):
    assert load_config(preset, {"env.id": "A-v0"} if preset == "gym" else {}).network.fit_kernels
