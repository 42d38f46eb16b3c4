from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Dirichlet, kl_divergence

from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.base import EnsembleConfig, MethodConfig
from lightning_uq.strategies.evidential import kl_from_uniform
from tests.strategies.plain import strategy


@pytest.mark.parametrize("alpha", [[1.0, 1.0, 1.0], [9.0, 2.0, 1.2], [1.5, 30.0, 4.0]])
def test_evidential_risks_match_sampling_from_the_dirichlet(alpha):
    draws = np.random.default_rng(1).dirichlet(alpha, 1_000_000)
    sampled = {
        "edl_mll": -np.log(draws[:, 0].mean()),
        "edl_br": -np.log(draws[:, 0]).mean(),
        "edl_brier": np.square([1, 0, 0] - draws).sum(axis=1).mean(),
    }
    is_true = torch.tensor([[True, False, False]])
    ours = {name: float(STRATEGIES[name].risk(torch.tensor([alpha]), is_true)) for name in sampled}
    assert ours == pytest.approx(sampled, rel=3e-3)


def test_the_kl_term_matches_torch_distributions():
    alpha = torch.tensor([[1, 1, 1, 1], [1, 3.5, 20, 1.1], [1, 1e5, 1, 2]], dtype=torch.float64)
    expected = kl_divergence(Dirichlet(alpha), Dirichlet(torch.ones_like(alpha)))
    torch.testing.assert_close(kl_from_uniform(alpha), expected)


@pytest.mark.parametrize(
    ("anneal", "progress", "weight"), [(0.5, 0, 0), (0.5, 0.25, 1), (0.5, 0.9, 2), (0, 0, 2)]
)
def test_the_kl_term_ramps_up_and_spares_the_true_class(anneal, progress, weight):
    settings = {"kl_weight": 2, "anneal_fraction": anneal, "logit_scale": 1}
    logits = torch.tensor([[5.0, 1.0]]).expm1().log()  # α = (6, 2)
    loss = strategy("edl_mll", evidential=settings).item_losses(logits, torch.tensor([0]), progress)
    # KL(Beta(1, 2) ‖ uniform) is ln 2 − 1/2.
    assert float(loss) == pytest.approx(np.log(8 / 6) + weight * (np.log(2) - 0.5))


@pytest.mark.parametrize("method", STRATEGIES)
def test_losses_and_gradients_are_finite_at_extreme_logits(method):
    logits = torch.tensor([[1e4, -1e4, 0], [-1e4, 1e4, 0]], requires_grad=True)
    losses = strategy(method).item_losses(logits, torch.tensor([0, 0]), 1)
    losses.sum().backward()
    assert 0 <= losses[0] < losses[1] < torch.inf
    assert logits.grad.isfinite().all()


class FunctionalDropout(nn.Module):
    def forward(self, values):
        return nn.functional.dropout(values, 0.5, self.training)


@pytest.mark.parametrize("dropout", [nn.Dropout(0.5), FunctionalDropout()])
def test_mc_dropout_drops_but_leaves_batch_norm_alone(dropout):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), dropout, nn.Linear(16, 3))
    before = deepcopy(network.state_dict())
    prediction = strategy("mc_dropout", network).predict(torch.randn(8, 4) + 5)
    assert prediction.samples.shape == (20, 8, 3)
    assert (prediction.epistemic > 1e-3).all()
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training for module in network.modules())


def test_mc_dropout_follows_the_rate():
    def spread(rate):
        torch.manual_seed(0)
        network = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(rate))
        return float(strategy("mc_dropout", network).predict(torch.randn(50, 3)).epistemic.mean())

    with torch.no_grad():
        assert spread(0) < 1e-12 < spread(0.1) < spread(0.5)


def test_an_ensemble_averages_probabilities_and_not_logits():
    logits = torch.tensor([[0.9, 0.1]]).log()
    prediction = strategy("naive_ensemble", nn.Identity(), nn.ReLU()).predict(logits)
    assert prediction.probs[0].tolist() == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize(
    ("seed", "ensemble", "seeds"),
    [
        (0, {}, [0, 1, 2, 3, 4]),
        (3, {}, [0, 1, 2, 3, 4]),
        (7, {"size": 3}, [6, 7, 8]),
        (0, {"seeds": [9, 2]}, [2, 9]),
    ],
)
def test_which_seeds_make_an_ensemble(seed, ensemble, seeds):
    config = MethodConfig(seed=seed, ensemble=EnsembleConfig(**ensemble))
    assert [member.seed for member in STRATEGIES["naive_ensemble"].members(config)] == seeds
