import pytest
import torch

from hairpin.config.network import NetworkSettings
from hairpin.policy.convolutions import can_convolve
from hairpin.policy.encoders import ImageEncoder


@pytest.mark.parametrize(
    ("shape", "layers"),
    [((18, 40, 3), [[16, 4, 2], [16, 3, 2]]), ((9, 7, 1), [[32, 3, 1], [48, 5, 3]])],
)
def test_the_kernel_convolves_as_torch_does_wherever_an_image_is_in_its_batch(shape, layers):
    torch.manual_seed(0)
    settings = NetworkSettings(convolutions=layers, fit_kernels=True)
    encoder = ImageEncoder("camera", shape, True, settings)
    images = torch.randint(256, (33, *shape), dtype=torch.uint8)
    encoder.update_statistics(images)
    for layer in encoder.convolutions[::2]:
        torch.nn.init.normal_(layer.bias)
    assert not can_convolve(images, encoder.convolutions)
    expected = encoder(images).detach()
    with torch.inference_mode():
        assert can_convolve(images, encoder.convolutions)
        found, backwards = encoder(images), encoder(images.flip(0))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert torch.equal(found, backwards.flip(0))
    assert found.any()
