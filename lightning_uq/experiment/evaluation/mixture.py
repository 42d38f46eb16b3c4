"""The strategy of `combine`: the mean of networks that differ in architecture, loss or method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_uq.errors import InputError
from lightning_uq.experiment.runs import Mixture
from lightning_uq.metrics.disagreement import DISAGREEMENTS, Design, disagreement, summed_distances
from lightning_uq.metrics.event_errors import mean_error, sums_by_event
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.prediction import BatchPrediction, Prediction
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.strategies import Strategy

MIXED = "mixed_ensemble"
_ALL_DIGITS = 17


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedPrediction(BatchPrediction):
    """A prediction with its labelled items' `summed_distances`, `[batches, members, members]`."""

    distances: Tensor


class MixedEnsemble(Strategy):
    """Its `networks` are whole modules, each of which predicts with its own strategy."""

    method = MIXED
    title = "Mixed ensemble"

    def set_members(self, modules: Sequence[Any], architectures: Sequence[int]) -> None:
        self.networks = nn.ModuleList(modules)
        self._design = Design(architectures, [each.config.seed for each in modules])

    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        raise InputError("a mixed ensemble is not trained. Train its members, and `combine` them.")

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        # `predict` fills this in. The samples themselves can be too many to hand on.
        self._distances = torch.zeros(self._design.alike.shape, dtype=torch.float64)
        prediction = super().predict_step(batch, batch_idx, dataloader_idx)  # type: ignore[misc]
        return MixedPrediction(**vars(prediction), distances=self._distances[None])

    def item_features(self, batch: Any) -> Tensor:
        members: Any = self.networks
        return members[0].item_features(batch)

    def predict(self, batch: Any) -> Prediction:
        members: Any = self.networks
        parts = [member.predict(batch) for member in members]
        samples = torch.stack([part.probs for part in parts])
        scored = samples[:, batch.label >= 0]
        if (weight := getattr(batch, "weight", None)) is not None:
            scored = scored * weight.to(samples.device)[batch.label >= 0, None].sqrt()
        self._distances = summed_distances(scored).cpu()
        whole = Prediction.from_samples(samples, most_kept=self.most_kept_values)
        # A member that samples, or has a Dirichlet, brings an epistemic part of its own.
        aleatoric = torch.stack([part.aleatoric for part in parts]).mean(dim=0)
        return replace(
            whole,
            aleatoric=aleatoric,
            epistemic=(whole.entropy - aleatoric).clamp(min=0),
            extras=disagreement(samples, self._design),
        )


class Structure:
    """Accumulates `structure` in a mixed ensemble's metrics, over the labelled test items."""

    def __init__(self, mixture: Mixture) -> None:
        self._architectures = len(set(mixture.architectures))
        self._design = Design(mixture.architectures, [each.seed for each in mixture.configs])
        self._sums, self._weight = dict.fromkeys(DISAGREEMENTS, 0.0), 0.0
        self._distances: Any = 0
        self._by_event: Any = 0

    def add(self, batch: Any) -> None:
        """Add a `MixedPrediction`."""
        scored = batch.label.numpy() >= 0
        weight = checked_weights(batch.weight, len(scored))[scored]
        parts = {name: batch.extras[name].numpy()[scored] * weight for name in DISAGREEMENTS}
        self._weight += weight.sum()
        for name, values in parts.items():
            self._sums[name] += values.sum()
        self._distances += batch.distances.sum(dim=0).numpy()
        between, within = parts["architecture_variance"], parts["seed_variance"]
        self._by_event += sums_by_event(
            batch.event.numpy()[scored], np.c_[between, between + within]
        )

    def result(self) -> dict[str, Any]:
        means = {name: np.float64(total) / self._weight for name, total in self._sums.items()}
        between = means["architecture_variance"]
        with np.errstate(invalid="ignore", divide="ignore"):
            means["architecture_share"] = between / (between + means["seed_variance"])
        errors = self._design.share_error(self._distances), mean_error(*self._by_event.T)
        means["architecture_share_error"] = np.hypot(*errors)
        return {"architectures": self._architectures} | to_jsonable(means, _ALL_DIGITS)
