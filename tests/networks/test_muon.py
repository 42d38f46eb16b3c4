import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lightning_uq import InputError
from lightning_uq.experiment import load_config
from lightning_uq.networks.muon import Muon, orthogonalised
from lightning_uq.sparse.layers import kernels_of
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class


@given(st.integers(1, 300), st.integers(1, 64), st.integers(1, 64), st.integers(-8, 4))
def test_it_maps_each_singular_value_by_the_quintic(rows, columns, rank, power):
    torch.manual_seed(0)
    matrix = torch.randn(rows, rank) @ torch.randn(rank, columns) * 10.0**power
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = (left * values @ right).float()
    _, ours = orthogonalised([torch.randn(7, columns), matrix])
    torch.testing.assert_close(ours, expected, rtol=0, atol=0.02)


def test_no_gradient_gives_no_step():
    assert not orthogonalised([torch.zeros(5, 3)])[0].any()


def test_it_follows_torchs_muon_and_adamw():
    torch.manual_seed(0)
    kernel, bias = nn.Parameter(torch.randn(27, 4, 8) / 10), nn.Parameter(torch.randn(8))
    matrix, twin = nn.Parameter(kernel.flatten(0, 1).detach().clone()), nn.Parameter(bias.clone())
    optimisers = [
        Muon([kernel], [bias], lr=0.1, weight_decay=0.3),
        torch.optim.Muon([matrix], lr=0.05, weight_decay=0.6, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([twin], lr=0.1, weight_decay=0.3),
    ]
    for _ in range(10):
        matrix.grad, twin.grad = torch.randn_like(matrix), torch.randn_like(twin)
        kernel.grad, bias.grad = matrix.grad.view_as(kernel).clone(), twin.grad.clone()
        for each in optimisers:
            each.step()
    assert torch.equal(bias, twin)
    torch.testing.assert_close(kernel.flatten(0, 1), matrix, rtol=0, atol=0.003)


@pytest.mark.parametrize("method", ["deterministic", "variational"])
def test_it_takes_every_kernel_and_no_width_of_a_distribution(method):
    module = module_class(TASKS["single"], STRATEGIES[method])(load_config("single"))
    named = module.named_parameters()
    expected = [each for name, each in named if each.ndim == 3 and "log_std" not in name]
    assert list(map(id, kernels_of(module))) == list(map(id, expected))
    assert len(expected) == 6


def test_a_task_with_no_kernels_refuses_it():
    with pytest.raises(InputError, match="sparse convolutions"):
        load_config("mpv", ["optim.algorithm=muon"])
