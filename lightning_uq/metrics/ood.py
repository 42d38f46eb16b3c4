"""How well a score tells items of unknown kinds from known ones."""

import math

import torch
from torch import Tensor

from lightning_uq.metrics.base import ScoredItems
from lightning_uq.metrics.rank_histogram import RankMetric

_KEPT_SHARE = 0.95


class OodDetection(RankMetric):
    """For a score from 0 to 1 that should be higher for unknown items.

    `auroc` is the chance that an unknown item scores above a known one. `fpr95` is the share of
    unknown items that pass the tightest cut that keeps 95% of the known ones.
    """

    def __init__(self) -> None:
        super().__init__(2, sync_on_compute=False)

    def update(self, score: Tensor, is_unknown: Tensor) -> None:  # type: ignore[override]
        self._add(score.double().clamp(0, 1), is_unknown)

    def _accumulate(self, rows: ScoredItems) -> None:
        self.update(rows.probs[:, 1], rows.target == 1)

    def compute(self) -> dict[str, float]:
        (known, unknown), _ = self._groups()
        if not (known.any() and unknown.any()):
            return {"auroc": math.nan, "fpr95": math.nan}
        kept = known.cumsum(dim=0)
        cut = int(torch.searchsorted(kept / kept[-1], _KEPT_SHARE))
        return {
            "auroc": float((unknown * (kept - known / 2)).sum() / (unknown.sum() * kept[-1])),
            "fpr95": float(unknown[: cut + 1].sum() / unknown.sum()),
        }
