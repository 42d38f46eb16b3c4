"""The strategy of `combine`: the mean of networks that differ in architecture, loss or method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_uq.errors import InputError
from lightning_uq.experiment.runs import Mixture
from lightning_uq.prediction import BatchPrediction, Prediction
from lightning_uq.runtime.files import to_jsonable
from lightning_uq.strategies import Strategy

MIXED = "mixed_ensemble"
DISAGREEMENTS = ("architecture_entropy", "seed_entropy", "architecture_variance", "seed_variance")


class MixedEnsemble(Strategy):
    """Its `networks` are whole modules, each of which predicts with its own strategy."""

    method = MIXED
    title = "Mixed ensemble"

    def set_members(self, modules: Sequence[Any], architectures: Sequence[int]) -> None:
        self.networks = nn.ModuleList(modules)
        self._groups = torch.tensor([architectures, [each.config.seed for each in modules]])

    def item_losses(self, logits: Tensor, labels: Tensor, progress: float) -> Tensor:
        raise InputError("a mixed ensemble is not trained. Train its members, and `combine` them.")

    def predict(self, batch: Any) -> Prediction:
        members: Any = self.networks
        parts = [member.predict(batch) for member in members]
        samples = torch.stack([part.probs for part in parts])
        whole = Prediction.from_samples(samples, most_kept=self.most_kept_values)
        # A member that samples, or has a Dirichlet, brings an epistemic part of its own.
        aleatoric = torch.stack([part.aleatoric for part in parts]).mean(dim=0)
        return replace(
            whole,
            aleatoric=aleatoric,
            epistemic=(whole.entropy - aleatoric).clamp(min=0),
            extras=disagreement(samples, *self._groups.to(samples.device)),
        )


def disagreement(samples: Tensor, architectures: Tensor, seeds: Tensor) -> dict[str, Tensor]:
    """For each item, what of the members' disagreement lies between architectures, and within.

    The two entropies add up to the members' mutual information. But with few seeds, part of their
    scatter shows between architectures. The variances are free of that: they come from the
    distances within pairs of members, and are NaN where there is no such pair. Pairs that share a
    seed are left out, since they also share their batches and perhaps their first weights.
    """
    alike = (architectures[:, None] == architectures).to(samples)
    apart = (seeds[:, None] != seeds).to(samples)
    own = torch.tensordot(alike / alike.sum(dim=1, keepdim=True), samples, 1)
    mean = samples.mean(dim=0)
    each, of_own, whole = (torch.special.entr(p).sum(dim=-1) for p in (samples, own, mean))
    centred = samples - mean

    def half_squared_distance(pairs: Tensor) -> Tensor:
        laplacian = (pairs.sum(dim=1).diag() - pairs) / pairs.sum()
        return (centred * torch.tensordot(laplacian, centred, 1)).sum(dim=(0, 2))

    within, across = (
        half_squared_distance(apart * alike),
        half_squared_distance(apart * (1 - alike)),
    )
    parts = whole - of_own.mean(dim=0), (of_own - each).mean(dim=0), across - within, within
    return dict(zip(DISAGREEMENTS, parts, strict=True))


class Structure:
    """Accumulates `structure` in a mixed ensemble's metrics, over the labelled test items."""

    def __init__(self, mixture: Mixture) -> None:
        self._architectures = mixture.architectures
        self._sums, self._items = dict.fromkeys(DISAGREEMENTS, 0.0), 0

    def add(self, batch: BatchPrediction) -> None:
        scored = batch.label.numpy() >= 0
        self._items += int(scored.sum())
        for name in DISAGREEMENTS:
            self._sums[name] += batch.extras[name].numpy()[scored].sum()

    def result(self) -> dict[str, Any]:
        means = {name: np.float64(total) / self._items for name, total in self._sums.items()}
        between = np.maximum(means["architecture_variance"], 0)
        with np.errstate(invalid="ignore"):
            means["architecture_share"] = between / (between + means["seed_variance"])
        return {"architectures": len(set(self._architectures))} | to_jsonable(means, 17)
