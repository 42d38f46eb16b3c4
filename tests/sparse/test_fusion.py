"""The numba engine's fused passes, against torch's own layers in float64."""

from copy import deepcopy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lightning_uq.networks.fine_tuning import freeze, frozen_norms
from lightning_uq.networks.modes import dropout_on
from lightning_uq.sparse import fusion
from lightning_uq.sparse.layers import NormActivation
from lightning_uq.sparse.sites import KernelStep
from tests.sparse.engines import assert_close_in_scale, scattered, tensor_on
from tests.sparse.test_networks import NUMBA, ResNet, UResNet, build

TORCH = ("torch", "cpu")
NETWORKS = [
    (UResNet, {"head_norm": True, "blocks": 2}),
    (UResNet, {"residual_dropout": False, "activation": "relu"}),
    (UResNet, {"residual_dropout": False, "activation": "tanh"}),
    (UResNet, {"filters": 8}),
    (ResNet, {"pooling": "attention"}),
    (ResNet, {"filters": 24}),
]


def with_learned_norms(kind, **options):
    network = build(kind, **{"filters": 16, "dropout": 0.3} | options)
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm1d)):
        for values in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            values.data += torch.rand_like(values) - 0.5
    return network


def run(network, engine, dtype=torch.float32, voxels=300, width=5):
    """Return the logits, the running statistics and any gradients."""
    torch.manual_seed(1)
    network, energy = deepcopy(network).to(dtype), torch.rand(voxels, 1).to(dtype)
    logits = network(tensor_on(engine, *scattered(voxels, width=width, images=8), energy, images=9))
    weights = [each for each in network.parameters() if each.requires_grad]
    gradients = torch.autograd.grad(logits.sin().sum(), weights) if logits.requires_grad else []
    # Together, since a bias before a batch norm has no gradient but its rounding.
    joined = torch.cat([torch.zeros(0), *(each.flatten() for each in gradients)])
    return [logits, joined, *network.buffers()]


def check_against_torch(network):
    for ours, theirs in zip(run(network, NUMBA), run(network, TORCH, torch.float64), strict=True):
        assert_close_in_scale(ours, theirs, 3e-5)


@pytest.mark.parametrize(("kind", "options"), NETWORKS)
def test_training_inference_and_mc_dropout_equal_the_separate_layers(kind, options):
    network = with_learned_norms(kind, **options)
    check_against_torch(network.train())
    with torch.no_grad():
        check_against_torch(network.train())
        check_against_torch(network.eval())
        with dropout_on(network):
            check_against_torch(network)


def test_frozen_norms_keep_their_statistics_and_pass_the_gradient():
    network = with_learned_norms(UResNet).train()
    freeze(network, ["stem", "encoder.0", "*.norm2"])
    for norm in frozen_norms(network):
        norm.eval()
    check_against_torch(network)


@pytest.mark.parametrize(("kind", "options"), [NETWORKS[1], NETWORKS[4]])
def test_a_step_repeats_bit_for_bit_at_any_thread_count(kind, options, monkeypatch):
    network, results = with_learned_norms(kind, depth=2, **options).train(), []
    # Only the way that the work is dealt out changes, since torch's own sums depend on its threads.
    for threads in (1, 2, 7):
        monkeypatch.setattr("lightning_uq.sparse.engines.numba.use_torchs_threads", threads.__int__)
        results.append(run(network, NUMBA, voxels=9000, width=14))
    torch.testing.assert_close(results[:2], results[1:], rtol=0, atol=0)


@pytest.mark.parametrize(
    "name", ["norm1", "conv1", "norm2", "norm2.activation", "dropout", "conv2"]
)
@pytest.mark.parametrize("how", ["hook", "subclass"])
def test_a_users_hook_or_subclass_is_not_fused_away(name, how):
    network = with_learned_norms(UResNet).train()
    plain, layer = run(network, NUMBA)[0], network.encoder[1][0].get_submodule(name)

    class Shifted(type(layer)):
        def forward(self, *inputs):
            return super().forward(*inputs).roll(1, dims=1)

    if how == "hook":
        layer.register_forward_hook(lambda _, __, output: output.roll(1, dims=1))
    else:
        layer.__class__ = Shifted
    assert not torch.allclose(run(network, NUMBA)[0], plain, atol=1e-3)
    check_against_torch(network)


@settings(max_examples=20)
@given(st.integers(2, 700), st.sampled_from([16, 48]), st.sampled_from([0, 1000]))
def test_a_large_mean_does_not_swamp_the_variance(rows, width, mean):
    features = torch.randn(rows, width, generator=torch.Generator().manual_seed(rows)) + mean
    norm = NormActivation(width, nn.Identity(), eps=1e-5, momentum=1)
    sites = tensor_on(NUMBA, *scattered(rows, width=8), features).sites
    fusion.in_turn(features, sites, [norm])
    assert_close_in_scale(norm.bn.running_mean, features.double().mean(dim=0))
    assert_close_in_scale(norm.bn.running_var, features.double().var(dim=0), 1e-4)


@settings(max_examples=20)
@given(st.integers(1, 200), st.integers(1, 40))
def test_pooling_shares_the_gradient_of_a_tied_maximum_as_torch_does(rows, width):
    features = torch.randint(-3, 3, (rows, width), generator=torch.Generator().manual_seed(rows))
    features = features.float().requires_grad_()
    sites = tensor_on(NUMBA, *scattered(rows, images=3), features, images=3).sites
    parts = [features[sites.event == image] for image in range(3)]
    zeros = torch.zeros(2, width)
    exact = torch.stack([torch.stack([p.mean(0), p.amax(0)]) if len(p) else zeros for p in parts])
    pooled = sites.pool(features, None, 3, relu=False)
    torch.testing.assert_close(pooled, exact)
    gradients = [torch.autograd.grad(each.sin().sum(), features) for each in (pooled, exact)]
    torch.testing.assert_close(*gradients)


def test_unchecked_kernels_refuse_what_does_not_fit():
    sites = tensor_on(NUMBA, *scattered(50), torch.ones(50, 1)).sites
    features, norm = torch.ones(50, 32), NormActivation(16, nn.Identity(), eps=1, momentum=1)
    for misuse in (
        lambda: fusion.in_turn(features, sites, [norm]),
        lambda: sites.run(
            [KernelStep("convolve", torch.ones(27, 32, 32))], features, features[:10]
        ),
        lambda: sites.pool(features[:10], None, 2, relu=False),
        lambda: sites.pool(features, None, 1, relu=False),
    ):
        with pytest.raises(ValueError, match="do not fit"):
            misuse()
    with pytest.raises(ValueError, match="on meta"):
        sites.convolve(features, torch.ones(27, 32, 32, device="meta"))
