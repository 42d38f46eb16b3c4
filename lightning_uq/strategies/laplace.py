"""Last-layer Laplace approximation (Kristiadi et al., 2020; Daxberger et al., 2021).

The weights and biases θ of the trained network's last layer get the Gaussian posterior
N(θ, (H + δ I)⁻¹). H is the Hessian of the summed cross-entropy of the training items,
Σ (diag(p) − p pᵀ) ⊗ φ φᵀ for features φ and probabilities p, and δ is the prior's precision.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_uq import InputError
from lightning_uq.prediction import Prediction
from lightning_uq.strategies import Deterministic, between, positive, register_strategy, resumable

_MAX_WEIGHTS = 8192
_ITERATIONS = 200


@dataclass
class LaplaceConfig:
    prior_precision: float | None = positive(None)
    passes: int = between(50, 1, 100_000)


@register_strategy
class Laplace(Deterministic):
    """Reads the deterministic network, and averages over draws of its last layer."""

    method = "laplace"
    title = "Laplace"
    sections: ClassVar = {"laplace": LaplaceConfig}
    testing_settings = ("aggregate", "laplace.passes")
    reuses = Deterministic

    @classmethod
    def sample_count(cls, config: Any) -> int:
        return config.laplace.passes

    @torch.no_grad()
    def after_training(self, batches: Collection[Any]) -> dict[str, Tensor]:
        weights = self._weights()
        if weights.numel() > _MAX_WEIGHTS:
            raise InputError(
                f"laplace takes a last layer of up to {_MAX_WEIGHTS:,} weights, and this one has "
                f"{weights.numel():,}. Make the layer before it narrower."
            )
        sums: dict[str, Any] = {"hessian": weights.new_zeros([weights.numel()] * 2), "items": 0}
        for _, batch in resumable(batches, sums):
            features = self._features(batch)[batch.label >= 0]
            probs = (features @ weights.T).softmax(dim=1)
            weighted = probs[:, :, None] * features[:, None, :]
            sums["hessian"] += torch.block_diag(*(each.T @ features for each in weighted.unbind(1)))
            sums["hessian"] -= weighted.flatten(1).T @ weighted.flatten(1)
            sums["items"] += len(features)
        # An epoch leaves out its last, short batch, and may be limited to fewer still.
        hessian = sums["hessian"] * (self.training_items / sums["items"])
        curvatures, axes = torch.linalg.eigh(hessian)
        curvatures = curvatures.clamp(min=0)
        precision = self.config.laplace.prior_precision or _best_precision(curvatures, weights)
        # The symmetric root does not depend on which eigenvectors the solver happens to choose.
        root = axes * (curvatures + precision).rsqrt() @ axes.T
        return {"covariance_root": root, "prior_precision": weights.new_tensor(precision)}

    def predict(self, batch: Any) -> Prediction:
        return self.pooled(self._draws(self._features(batch), self.config.laplace.passes))

    def passes(self, batch: Any, count: int, rows: Tensor) -> Tensor:
        return torch.stack(list(self._draws(self._features(batch)[rows], count)))

    def _draws(self, features: Tensor, count: int) -> Iterator[Tensor]:
        """Pass n has the same weights for every batch, as one network of the posterior would."""
        mean, generator = self._weights(), torch.Generator().manual_seed(self.config.seed)
        noise = torch.stack([torch.randn(mean.numel(), generator=generator) for _ in range(count)])
        for step in noise.to(mean) @ self.fitted["covariance_root"].to(mean):
            yield (features @ (mean + step.view_as(mean)).T).softmax(dim=1)

    def _weights(self) -> Tensor:
        """Return the last layer as `[classes, features]`, with any bias as the last column."""
        layer = self.last_layer(self.networks[0])
        columns = [layer.weight] if layer.bias is None else [layer.weight, layer.bias[:, None]]
        return torch.cat(columns, dim=1).double()

    def _features(self, batch: Any) -> Tensor:
        features = self.features(self.networks[0], batch).double()
        if self.last_layer(self.networks[0]).bias is None:
            return features
        return torch.cat([features, torch.ones_like(features[:, :1])], dim=1)


def _best_precision(curvatures: Tensor, weights: Tensor) -> float:
    """Return the δ that maximises the marginal likelihood, by MacKay's fixed-point iteration."""
    precision = 1.0
    for _ in range(_ITERATIONS):
        determined = (curvatures / (curvatures + precision)).sum()
        precision = max(float(determined / weights.square().sum()), 1e-4)
    return precision
