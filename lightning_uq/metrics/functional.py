"""The formula of each metric, as a pure function of tensors.

Metrics that depend on an ordering take histograms `[…, cells]`, whose cells rise along the last
axis and may be empty. Leading axes, such as resamples or classes, are computed in one go. The
`excess` of a cell is its number of hits minus the sum of its stated probabilities. With weights,
every count is a summed weight.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

BINS = 15


def negative_log_likelihoods(probs: Tensor, target: Tensor) -> Tensor:
    """−ln p(true class) of each item, capped at that of the smallest normal float32."""
    likelihood = probs[torch.arange(len(target)), target.long()]
    return -likelihood.clamp(torch.finfo(torch.float32).tiny, 1).log()


def squared_errors(probs: Tensor, target: Tensor) -> Tensor:
    """The terms `[items, classes]` whose sum over classes is an item's Brier score."""
    return (probs - torch.nn.functional.one_hot(target.long(), probs.shape[1])).square()


def class_scores(confusion: Tensor, classes: Sequence[str]) -> dict[str, Tensor]:
    """`recall_<class>` and `iou_<class>`, from confusion matrices `[…, true, predicted]`."""
    hits = confusion.diagonal(dim1=-2, dim2=-1)
    true, predicted = confusion.sum(dim=-1), confusion.sum(dim=-2)
    scores = {"recall": hits / true, "iou": hits / (true + predicted - hits)}
    return {
        f"{kind}_{name}": values[..., label]
        for kind, values in scores.items()
        for label, name in enumerate(classes)
    }


def equal_width_bin(confidence: Tensor, bins: int = BINS) -> Tensor:
    """The bin of each confidence. A bin includes its lower edge, and the last includes 1."""
    return (confidence * bins).long().clamp_(max=bins - 1)


def equal_count_sums(counts: Tensor, amounts: Tensor, bins: int = BINS) -> Tensor:
    """Sum the cells' `amounts` in bins of equal count. A cell on an edge is split pro rata."""
    if not counts.shape[-1]:
        return counts.new_full((*counts.shape[:-1], bins), torch.nan)
    ranks = counts.cumsum(dim=-1).contiguous()
    edges = ranks[..., -1:] * torch.arange(bins + 1, device=ranks.device) / bins
    cell = torch.searchsorted(ranks, edges.contiguous()).clamp_(max=ranks.shape[-1] - 1)
    in_cell = counts.gather(-1, cell)
    share_above = (ranks.gather(-1, cell) - edges) / in_cell.where(in_cell > 0, 1)
    return (amounts.cumsum(dim=-1).gather(-1, cell) - share_above * amounts.gather(-1, cell)).diff()


def calibration_error(counts: Tensor, excess: Tensor) -> Tensor:
    """The mean over items of |accuracy − confidence| in their bin. Equal widths give the ECE."""
    return excess.abs().sum(dim=-1) / counts.sum(dim=-1)


def adaptive_calibration_error(counts: Tensor, excess: Tensor, bins: int = BINS) -> Tensor:
    """The calibration error after the cells are regrouped into bins of equal count."""
    return calibration_error(counts, equal_count_sums(counts, excess, bins))


def auroc(lower: Tensor, higher: Tensor) -> Tensor:
    """The chance that an item of histogram `lower` lies below one of `higher`. Ties count half."""
    below = lower.cumsum(dim=-1) - lower / 2
    return (higher * below).sum(dim=-1) / (higher.sum(dim=-1) * lower.sum(dim=-1))


def wasserstein(values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The Wasserstein-1 distance between two histograms whose cells lie at `values`."""
    totals = first.sum(dim=-1), second.sum(dim=-1)
    cdf_gap = (first / totals[0][..., None] - second / totals[1][..., None]).cumsum(dim=-1)
    distance = (cdf_gap[..., :-1].abs() * values.diff()).sum(dim=-1)
    return distance.where(torch.minimum(*totals) > 0, torch.nan)
