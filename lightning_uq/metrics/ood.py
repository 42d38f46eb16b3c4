"""How well a score separates out-of-distribution (OOD) items from in-distribution ones."""

import math

import torch
from torch import Tensor

from lightning_uq.metrics.base import ScoredItems
from lightning_uq.metrics.functional import auroc
from lightning_uq.metrics.rank_histogram import RankMetric

_KEPT_SHARE = 0.95


class OodDetection(RankMetric):
    """The AUROC and FPR95 of a score from 0 to 1 that should be higher for OOD items.

    `auroc` is the chance that an OOD item scores above an in-distribution one. `fpr95` is the share
    of OOD items that pass the tightest cut that keeps 95% of the in-distribution ones.
    """

    def __init__(self) -> None:
        super().__init__(2, sync_on_compute=False)

    def update(self, score: Tensor, is_ood: Tensor) -> None:  # type: ignore[override]
        self._add(score.double().clamp(0, 1), is_ood)

    def _accumulate(self, rows: ScoredItems) -> None:
        self.update(rows.probs[:, 1], rows.target == 1)

    def compute(self) -> dict[str, float]:
        (known, ood), _ = self._groups()
        if not (known.any() and ood.any()):
            return {"auroc": math.nan, "fpr95": math.nan}
        cut = int(torch.searchsorted(known.cumsum(dim=0) / known.sum(), _KEPT_SHARE))
        return {"auroc": float(auroc(known, ood)), "fpr95": float(ood[: cut + 1].sum() / ood.sum())}
