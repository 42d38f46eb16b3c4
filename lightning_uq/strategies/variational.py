"""A Bayesian network with an independent Gaussian for each weight (Blundell et al., 2015).

The loss is the negative evidence lower bound over the N training items: the mean cross-entropy
under one draw of the weights, plus KL(posterior ‖ prior) / N.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils import parametrize

from lightning_uq.prediction import Prediction
from lightning_uq.runtime.seeding import derive_seed
from lightning_uq.runtime.settings import at_least, between, positive
from lightning_uq.strategies.base import MAX_PASSES, MethodConfig
from lightning_uq.strategies.deterministic import Deterministic

_VALIDATION_PASSES = 4
# A prior about 0 makes no sense for a scale that starts at 1.
_NORMS = (_NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


@dataclass
class VariationalConfig:
    prior_std: float = positive(1.0)
    initial_std: float = positive(0.003)
    kl_weight: float = at_least(1.0, 0)
    passes: int = between(20, 1, MAX_PASSES)


class _Gaussian(nn.Module):
    """Turns a weight, as the mean, into a draw. Training draws afresh at every use."""

    def __init__(self, mean: Tensor, std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full_like(mean, math.log(std)))
        self.noise: Tensor | None = None

    def forward(self, mean: Tensor) -> Tensor:
        noise = torch.randn_like(mean) if self.training or self.noise is None else self.noise
        return torch.addcmul(mean, self.log_std.exp(), noise)


def _posteriors(network: nn.Module) -> Iterator[tuple[Tensor, _Gaussian]]:
    for module in network.modules():
        if isinstance(module, parametrize.ParametrizationList) and isinstance(module[0], _Gaussian):
            yield module.original, module[0]


class Variational(Deterministic):
    """Trains a mean and a width for each weight, and averages over draws of the weights."""

    method = "variational"
    title = "Variational"
    sections: ClassVar = {"variational": VariationalConfig}
    testing_settings = ("aggregate", "variational.passes")
    has_fixed_weights = False

    @classmethod
    def sample_count(cls, config: MethodConfig) -> int:
        return config.variational.passes

    def adapt(self, network: nn.Module) -> nn.Module:
        for module in [each for each in network.modules() if not isinstance(each, _NORMS)]:
            for name, mean in list(module.named_parameters(recurse=False)):
                if mean.requires_grad:
                    gaussian = _Gaussian(mean, self.config.variational.initial_std)
                    parametrize.register_parametrization(module, name, gaussian)
        return network

    def penalty(self) -> Tensor:
        settings, posteriors = self.config.variational, list(_posteriors(self.networks))
        mean = torch.cat([mean.flatten() for mean, _ in posteriors])
        std = torch.cat([each.log_std.flatten() for _, each in posteriors]).exp()
        # Weights that have diverged are reported by the task, in better words.
        posterior = Normal(mean, std, validate_args=False)
        prior = Normal(
            mean.new_zeros(()), mean.new_full((), settings.prior_std), validate_args=False
        )
        return settings.kl_weight * kl_divergence(posterior, prior).sum()

    def predict(self, batch: Any) -> Prediction:
        return self.pooled(self._draws(batch, self.config.variational.passes))

    def validate(self, batch: Any) -> Prediction:
        return Prediction.from_samples(self._draws(batch, _VALIDATION_PASSES))

    def passes(self, batch: Any, count: int, rows: Tensor) -> Tensor:
        return torch.stack([draw[rows] for draw in self._draws(batch, count)])

    def item_features(self, batch: Any) -> Tensor:
        """Those of the network whose weights are the posterior's means."""
        for mean, gaussian in _posteriors(self.networks[0]):
            gaussian.noise = torch.zeros_like(mean)
        return super().item_features(batch)  # type: ignore[misc]

    def _draws(self, batch: Any, count: int) -> Iterator[Tensor]:
        """Pass n has the same weights for every batch, as one network of the posterior would."""
        posteriors = list(_posteriors(self.networks[0]))
        sizes = [mean.numel() for mean, _ in posteriors]
        for number in range(count):
            generator = torch.Generator().manual_seed(derive_seed(self.config.seed, number))
            noise = torch.randn(sum(sizes), generator=generator)
            parts = noise.to(posteriors[0][0]).split(sizes)
            for (mean, gaussian), part in zip(posteriors, parts, strict=True):
                gaussian.noise = part.view_as(mean)
            yield self.softmax(self.networks[0], batch)
