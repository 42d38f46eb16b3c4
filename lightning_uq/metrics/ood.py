"""How well a score separates out-of-distribution (OOD) items from in-distribution ones."""

import math

import numpy as np
import torch
from torch import Tensor

from lightning_uq.metrics.base import ScoredItems
from lightning_uq.metrics.event_errors import error_of_share
from lightning_uq.metrics.functional import auroc
from lightning_uq.metrics.rank_histogram import RankMetric, cell_of
from lightning_uq.metrics.weights import checked_weights, effective_events

# A little under 95%, so that the rounding of summed weights cannot move the cut.
_KEPT_SHARE = 0.95 - 1e-12
# Past this many, events share a group. Groups of events are as independent as events are.
_GROUPS = 251
_CELLS, _RESAMPLES = 4096, 400


class OodDetection(RankMetric):
    """The AUROC and FPR95 of a score from 0 to 1 that should be higher for OOD items.

    `auroc` is the chance that an OOD item scores above an in-distribution one. `fpr95` is the share
    of OOD items that pass the tightest cut that keeps 95% of the in-distribution ones.
    """

    def __init__(self, max_items: int | None = None) -> None:
        super().__init__(2, max_items=max_items, sync_on_compute=False)

    def update(self, score: Tensor, is_ood: Tensor, weight: Tensor | None = None) -> None:  # type: ignore[override]
        weight = torch.tensor(checked_weights(weight, len(score)), device=score.device)
        rows = weight > 0
        self._add(score[rows].double().clamp(0, 1), is_ood[rows], weight[rows])

    def _accumulate(self, rows: ScoredItems) -> None:
        self.update(rows.probs[:, 1], rows.target == 1, rows.weight)

    def compute(self) -> dict[str, float]:
        (known, ood), _ = self._groups()
        if not (known.any() and ood.any()):
            return {"auroc": math.nan, "fpr95": math.nan}
        cut = int(torch.searchsorted(known.cumsum(dim=0) / known.sum(), _KEPT_SHARE))
        return {"auroc": float(auroc(known, ood)), "fpr95": float(ood[: cut + 1].sum() / ood.sum())}


class OodErrors:
    """The errors of `OodDetection`'s figures, from resampling the events of both sets.

    An event that has items of both kinds is resampled as a whole.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((2, _GROUPS, _CELLS))
        self._items = np.zeros((2, _GROUPS))

    def update(
        self, score: Tensor, is_ood: Tensor, event: Tensor, weight: Tensor | None = None
    ) -> None:
        cell = cell_of(score.double().clamp(0, 1), _CELLS)
        group, weights = (
            (is_ood.long().numpy(), event.numpy() % _GROUPS),
            checked_weights(weight, len(score)),
        )
        np.add.at(self._counts, (*group, cell.numpy()), weights)
        np.add.at(self._items, group, weights > 0)

    def compute(self) -> dict[str, float]:
        items = self._counts.sum(axis=2)
        scarcer = effective_events(items.T, self._items.T).min()
        if scarcer < 2:
            return {"auroc_error": math.nan, "fpr95_error": math.nan}
        counts = self._counts[:, items.any(axis=0)][..., self._counts.any(axis=(0, 1))]
        # Row 0 is the test set itself. RandomState's stream never changes.
        weights = np.random.RandomState(0).poisson(size=(1 + _RESAMPLES, counts.shape[1]))
        weights[0] = 1
        known, ood = torch.from_numpy(weights.astype(float) @ counts)
        kept = known.cumsum(dim=1) / known.sum(dim=1, keepdim=True)
        cut = (kept < _KEPT_SHARE).sum(dim=1, keepdim=True)
        passing = ood.cumsum(dim=1).gather(1, cut)[:, 0] / ood.sum(dim=1)
        is_defined = known.any(dim=1) & ood.any(dim=1)
        figures = {"auroc_error": auroc(known, ood), "fpr95_error": passing}
        return {
            name: error_of_share(float(each[0]), float(each[is_defined].var()), scarcer)
            for name, each in figures.items()
        }
