import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoNormal
from torch import nn

from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.runs import load_members
from lightning_uq.networks.uresnet import UResNet, UResNetConfig
from lightning_uq.runtime.files import read_json
from lightning_uq.strategies.variational import _posteriors
from tests.sparse.engines import ALL, assert_close_in_scale, scattered, tensor_on
from tests.strategies import plain

ITEMS, PRIOR = 60, 0.7


def bayesian(network, **settings):
    made = plain.strategy("variational", network, variational={"prior_std": PRIOR, **settings})
    made.networks.train()
    return made


@pytest.fixture
def problem():
    torch.manual_seed(0)
    x = torch.randn(ITEMS, 2)
    y = dist.Categorical(logits=x @ torch.tensor([[2.0, -1, 0], [0, 1, -2]])).sample()

    def model():
        weight = pyro.sample("weight", dist.Normal(0, PRIOR).expand([3, 2]).to_event(2))
        bias = pyro.sample("bias", dist.Normal(0, PRIOR).expand([3]).to_event(1))
        with pyro.plate("items", ITEMS):
            logits = (x[:, None] * weight).sum(-1) + bias
            pyro.sample("label", dist.Categorical(logits=logits), obs=y)

    def negative_elbo(strategy):
        return strategy.item_losses(strategy.networks[0](x), y, 0).sum() + strategy.penalty()

    pyro.clear_param_store()
    return model, negative_elbo


def test_the_elbo_is_pyros_for_the_same_draw(problem):
    model, negative_elbo = problem
    strategy = bayesian(nn.Linear(2, 3), initial_std=0.3)

    def guide():
        for name, (mean, each) in zip(
            ("weight", "bias"), _posteriors(strategy.networks[0]), strict=True
        ):
            pyro.sample(name, dist.Normal(mean, each.log_std.exp()).to_event(mean.ndim))

    torch.manual_seed(1)
    theirs = TraceMeanField_ELBO().loss(model, guide)
    torch.manual_seed(1)
    assert negative_elbo(strategy).item() == pytest.approx(theirs, rel=1e-5)


@pytest.mark.slow
def test_the_posterior_is_the_one_that_pyro_finds(problem):
    model, negative_elbo = problem
    steps, strategy, guide = 1500, bayesian(nn.Linear(2, 3), initial_std=0.1), AutoNormal(model)
    decay = 0.02 ** (1 / steps)
    svi = SVI(
        model,
        guide,
        pyro.optim.ClippedAdam({"lr": 0.05, "lrd": decay, "clip_norm": 1e9}),
        Trace_ELBO(),
    )
    optimiser = torch.optim.Adam(strategy.networks.parameters(), 0.05)
    for _ in range(steps):
        svi.step()
        optimiser.zero_grad()
        negative_elbo(strategy).backward()
        optimiser.step()
        optimiser.param_groups[0]["lr"] *= decay
    for name, (mean, each) in zip(
        ("weight", "bias"), _posteriors(strategy.networks[0]), strict=True
    ):
        torch.testing.assert_close(mean, getattr(guide.locs, name), atol=0.08, rtol=0)
        torch.testing.assert_close(
            each.log_std.exp(), getattr(guide.scales, name), atol=0, rtol=0.2
        )


def test_a_pass_is_one_network_for_every_batch_and_norms_stay_fixed():
    network = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 3))
    strategy, x = bayesian(network, initial_std=0.2), torch.randn(10, 2)
    strategy.networks.eval()
    whole, parts = strategy.predict(x), [strategy.predict(part) for part in x.split(4)]
    torch.testing.assert_close(whole.samples, torch.cat([part.samples for part in parts], dim=1))
    assert (whole.epistemic > 1e-3).all()
    assert sum(mean.numel() for mean, _ in _posteriors(network)) == 24 + 27


@pytest.mark.parametrize("engine", ALL[1:])
def test_every_engine_gives_the_same_draws_and_gradients(engine):
    results = []
    for each in (("torch", "cpu"), engine):
        torch.manual_seed(0)
        network = UResNet(3, UResNetConfig(depth=2, filters=2, slope=1))
        strategy = bayesian(network, initial_std=0.05, passes=2)
        strategy.networks.to(each[1]).eval()
        samples = strategy.predict(tensor_on(each, *scattered(20), torch.rand(20, 1))).samples
        widths = [gaussian.log_std for _, gaussian in _posteriors(network)]
        results.append([samples, *torch.autograd.grad(samples.square().sum(), widths)])
    for expected, found in zip(*results, strict=True):
        assert_close_in_scale(found, expected, 1e-3)


@pytest.mark.slow
def test_training_adds_the_kl_once_for_all_the_training_items(quick):
    losses = []
    for weight in (0, 1):
        words = ["method=variational", "optim.lr=1e-12", f"variational.kl_weight={weight}"]
        config = load_config("mpv", [*quick, *words, "trainer.max_epochs=1"])
        run = fit(config)
        losses.append(read_json(run.path / "members/0/network.json")["history"][0]["train/loss"])
    (state,), data = load_members(run), build_data(config)
    means = torch.cat([each.flatten() for name, each in state.items() if name.endswith("original")])
    kl = ((0.003**2 + means.double().square()) / 2 - 0.5 - math.log(0.003)).sum()
    items = (data.dataset.batch(data.split.train.tolist()).label >= 0).sum()
    assert losses[1] - losses[0] == pytest.approx(float(kl / items), rel=1e-4)
