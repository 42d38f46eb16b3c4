"""Laplace and SWAG, on a small task of arrays and a plain DataLoader."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_uq import InputError
from lightning_uq.strategies import SWAG, Laplace
from lightning_uq.strategies.swag import draw
from lightning_uq.tasks import ArrayTask
from tests.lightning_tools import no_advice, stock_trainer

pytestmark = no_advice


class Blobs(ArrayTask):
    task = "blobs"
    classes = ("a", "b", "c")

    @classmethod
    def read(cls, path, config):
        raise NotImplementedError

    def build_network(self):
        return nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))


@pytest.fixture(scope="module")
def blobs():
    generator, label = torch.Generator().manual_seed(0), torch.arange(90) % 3
    centres = torch.tensor([[1.0, 0], [-1, 0], [0, 1.5]])
    return centres[label] + torch.randn(90, 2, generator=generator), label


def fitted(strategy, blobs, task=Blobs, **settings):
    class Model(strategy, task): ...

    model = Model({"task": "blobs", "optim": {"lr": 0.05}, strategy.method: settings})
    stock_trainer(max_epochs=5).fit(model, DataLoader(TensorDataset(*blobs), 30))
    return model.eval()


def exact_hessian(model, blobs):
    """Of the summed loss, by autograd, with the last layer as rows of weights and then bias."""
    inputs, label = blobs
    *body, last = model.networks[0]
    features = nn.Sequential(*body)(inputs).double().detach()

    def loss(flat):
        rows = flat.view(3, 5)
        logits = features @ rows[:, :4].T + rows[:, 4]
        return nn.functional.cross_entropy(logits, label, reduction="sum")

    mode = torch.cat([last.weight, last.bias[:, None]], dim=1).double().detach().flatten()
    return mode, torch.autograd.functional.hessian(loss, mode), features


def test_the_laplace_covariance_is_the_inverse_of_the_exact_hessian(blobs):
    model = fitted(Laplace, blobs, prior_precision=0.7)
    _, hessian, _ = exact_hessian(model, blobs)
    root = model.fitted["covariance_root"]
    torch.testing.assert_close(root @ root.T, (hessian + 0.7 * torch.eye(15)).inverse())


def test_the_laplace_prior_maximises_the_marginal_likelihood(blobs):
    model = fitted(Laplace, blobs)
    mode, hessian, _ = exact_hessian(model, blobs)

    def negative_evidence(log_precision):
        precision = np.exp(log_precision)
        volume = np.linalg.slogdet(hessian.numpy() + precision * np.eye(15)).logabsdet
        return precision * float(mode @ mode) + volume - 15 * log_precision

    best = np.exp(minimize_scalar(negative_evidence, bounds=(-8, 8)).x)
    assert float(model.fitted["prior_precision"]) == pytest.approx(best, rel=1e-3)


def test_laplace_predicts_the_mean_over_its_posterior(blobs):
    model = fitted(Laplace, blobs, prior_precision=0.05, passes=3000)
    mode, hessian, features = exact_hessian(model, blobs)
    covariance = np.linalg.inv(hessian + 0.05 * torch.eye(15))
    rows = np.random.default_rng(0).multivariate_normal(mode, covariance, 50_000).reshape(-1, 3, 5)
    rows = torch.from_numpy(rows)
    samples = (features[:6] @ rows[..., :4].mT + rows[:, None, :, 4]).softmax(dim=2)
    found = model(blobs[0][:6])
    torch.testing.assert_close(found.probs, samples.mean(dim=0), atol=0.01, rtol=0)
    torch.testing.assert_close(found.samples.std(dim=0), samples.std(dim=0), atol=0, rtol=0.1)


def test_laplace_counts_the_items_that_a_limited_epoch_leaves_out(blobs):
    model, twice = fitted(Laplace, blobs, prior_precision=1), [torch.cat([a, a]) for a in blobs]
    model.fit_after_training(DataLoader(TensorDataset(*twice), 90), limit_batches=1)
    root = model.fitted["covariance_root"]
    torch.testing.assert_close(
        root @ root, (exact_hessian(model, twice)[1] + torch.eye(15)).inverse()
    )


def test_laplace_refuses_a_network_that_does_not_end_in_its_last_linear_layer(blobs):
    class Squashed(Blobs):
        def build_network(self):
            return nn.Sequential(nn.Linear(2, 3), nn.Tanh())

    with pytest.raises(InputError, match="not the output of its last"):
        fitted(Laplace, blobs, Squashed)


def test_swag_draws_have_the_mean_and_covariance_of_the_paper():
    torch.manual_seed(0)
    snapshots = torch.randn(5, 3) @ torch.tensor([[1.0, 2, 0], [0, 1, 0], [0, -1, 0.5]]) + 4
    draws = torch.stack([draw(snapshots, 0.5) for _ in range(10_000)]).numpy()
    values = snapshots.numpy()
    expected = 0.5 * (np.diag(values.var(axis=0)) + np.cov(values.T)) / 2
    np.testing.assert_allclose(draws.mean(axis=0), values.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.04 * expected.max())


def test_each_swag_draw_has_its_own_norm_statistics_and_the_network_is_left_alone(blobs):
    model, inputs = fitted(SWAG, blobs, lr=0.05, passes=3), blobs[0]
    before = {name: value.clone() for name, value in model.networks.state_dict().items()}
    model.fit_after_training(DataLoader(TensorDataset(*blobs), 30))
    draws, found = model.fitted, model(inputs)
    hidden = inputs @ draws["0.weight"].mT + draws["0.bias"][:, None]
    torch.testing.assert_close(draws["1.running_mean"], hidden.mean(dim=1))
    assert found.samples.shape == (3, 90, 3)
    assert found.epistemic.mean() > 1e-4
    torch.testing.assert_close(dict(model.networks.state_dict()), before, rtol=0, atol=0)
