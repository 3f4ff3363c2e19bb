import pytest
import torch

from hairpin.algorithms.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_singular_values_come_near_one_and_the_vectors_stay(shape, scale):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * scale
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix) @ right.T
    assert core.diagonal().min() > 0.6
    assert core.diagonal().max() < 1.25
    torch.testing.assert_close(core, core.diagonal().diag(), atol=1e-4, rtol=0)


def test_a_gradient_of_zero_moves_nothing():
    assert not orthogonalise(torch.zeros(16, 16)).any()


def test_wide_matrices_move_as_under_torchs_muon_and_the_rest_as_under_adam():
    generator = torch.Generator().manual_seed(0)
    shapes = [(16, 40), (40, 16), (2, 40), (40,), (16, 16, 3)]
    ours, theirs = ([torch.zeros(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    optimisers = [
        Muon(ours, rate=0.01),
        torch.optim.Muon(theirs[:2], lr=0.01, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(theirs[2:], lr=0.01),
    ]
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape, generator=generator)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.step()

    for one, other in zip(ours[:2], theirs[:2], strict=True):
        assert (one - other).norm() < 0.03 * other.norm()  # torch's is in bfloat16
    torch.testing.assert_close(ours[2:], theirs[2:])
