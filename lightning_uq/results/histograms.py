"""Hits and misses along an axis, and the metrics that follow from them.

Arrays have the cells on their last axis, so any leading axes are worked out at once.
"""

import numpy as np
import torch
from scipy.sparse import csr_array

from lightning_uq.metrics.rank_histogram import cell_of

BINS = 15


class Histogram:
    """For each cell its items, its hits and the sum of a value, as `[resamples, *shape]`.

    Args:
        shape: Of the cells.
        weights: `[groups, resamples]`, how often each resample takes a group's items.
            By default there is one resample, which takes every item once.
    """

    def __init__(self, *shape: int, weights: np.ndarray | None = None) -> None:
        self._weights, self._shape = weights, shape
        self._totals = np.zeros((3, np.prod(shape), 1 if weights is None else weights.shape[1]))

    @property
    def counts(self) -> np.ndarray:
        return self._part(0)

    @property
    def hits(self) -> np.ndarray:
        return self._part(1)

    @property
    def sums(self) -> np.ndarray:
        return self._part(2)

    def add(
        self,
        cell: np.ndarray,
        hits: np.ndarray,
        values: np.ndarray,
        group: np.ndarray | None = None,
    ) -> None:
        """`cell` counts through all the axes of the shape."""
        for totals, amount in zip(self._totals, (np.ones(len(cell)), hits, values), strict=True):
            if self._weights is None:
                totals[:, 0] += np.bincount(cell, amount, len(totals))
            else:
                shape = (len(totals), len(self._weights))
                totals += csr_array((amount, (cell, group)), shape, float) @ self._weights

    def add_ranked(
        self,
        values: np.ndarray,
        hits: np.ndarray,
        curve: np.ndarray | int = 0,
        group: np.ndarray | None = None,
    ) -> None:
        """Values from 0 to 1, in the cells of the last axis."""
        cells = self._shape[-1]
        cell = cell_of(torch.from_numpy(values), cells).numpy()
        self.add(curve * cells + cell, hits, values, group)

    def _part(self, part: int) -> np.ndarray:
        return self._totals[part].T.reshape(-1, *self._shape)


def equal_count_means(counts: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The mean amount in each of `BINS` bins with as many items. A cell may span bins."""
    means = np.full((*counts.shape[:-1], BINS), np.nan)
    for index in np.ndindex(counts.shape[:-1]):
        ranks, below = (np.append(0, each[index].cumsum()) for each in (counts, amounts))
        if items := ranks[-1]:
            edges = np.linspace(0, items, BINS + 1)
            means[index] = np.diff(np.interp(edges, ranks, below)) * BINS / items
    return means


def adaptive_error(counts: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """From each cell's hits less its summed probabilities."""
    return np.abs(equal_count_means(counts, excess)).mean(axis=-1)


def expected_error(counts: np.ndarray, excess: np.ndarray) -> np.ndarray:
    return np.abs(excess).sum(axis=-1) / counts.sum(axis=-1)


def auroc(entropies: Histogram) -> np.ndarray:
    right, wrong = _shares(entropies)
    return (wrong * (right.cumsum(axis=-1) - right / 2)).sum(axis=-1)


def wasserstein(entropies: Histogram) -> np.ndarray:
    """In the unit of the values. Each cell stands at its mean value in the first resample."""
    right, wrong = _shares(entropies)
    used = entropies.counts[0] > 0
    places = entropies.sums[0, used] / entropies.counts[0, used]
    distance = np.abs((right - wrong)[:, used].cumsum(axis=-1))[:, :-1] @ np.diff(places)
    return np.where(np.isnan(right + wrong).any(axis=-1), np.nan, distance)


def _shares(histogram: Histogram) -> tuple[np.ndarray, np.ndarray]:
    right, wrong = histogram.hits, histogram.counts - histogram.hits
    return right / right.sum(-1, keepdims=True), wrong / wrong.sum(-1, keepdims=True)
