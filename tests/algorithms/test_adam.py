import pytest
import torch

from hairpin.algorithms.adam import Adam


@pytest.mark.parametrize(("peer", "decay"), [(torch.optim.Adam, 0), (torch.optim.AdamW, 0.1)])
def test_steps_are_those_of_torch_to_the_bit_also_after_a_saved_state(peer, decay):
    generator = torch.Generator().manual_seed(0)
    ours = [torch.randn(shape, generator=generator) for shape in [(5, 3), (3,), (2,)]]
    theirs = [each.clone() for each in ours]
    reference, saved = peer(theirs, 0.01, eps=1e-5, weight_decay=decay, fused=True), {}
    for _ in range(4):
        for one, other in zip(ours[:2], theirs[:2], strict=True):  # the last never has a gradient
            one.grad = other.grad = torch.randn(one.shape, generator=generator)
        optimiser = Adam(ours, 0.01, 1e-5, decay)
        optimiser.load_state(saved)
        optimiser.step()
        reference.step()
        saved = optimiser.save_state()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    torch.testing.assert_close(saved, reference.state_dict()["state"], rtol=0, atol=0)
