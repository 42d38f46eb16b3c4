"""A histogram of hits and misses, from which the curves and the bootstrap compute metrics."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from lightning_uq.metrics.rank_histogram import cell_of


class Cells(NamedTuple):
    """For each cell of a histogram: its items, its hits and the sum of its values, by weight."""

    counts: Tensor
    hits: Tensor
    sums: Tensor

    @property
    def misses(self) -> Tensor:
        return self.counts - self.hits

    @property
    def excess(self) -> Tensor:
        return self.hits - self.sums


class Histogram:
    """Accumulates `Cells`, for the test set alone or for many resamples of it.

    Args:
        shape: The shape of the grid of cells.
        draws: `[groups, resamples]`, how often each resample takes a group's items. With
            draws, every result has the resamples as its first axis.
    """

    def __init__(self, *shape: int, draws: np.ndarray | None = None) -> None:
        self._draws, self._shape = draws, shape
        self._totals = np.zeros((3, *shape, *(() if draws is None else draws.shape[1:])))
        self.is_occupied = np.zeros(shape[-1], bool)

    def add(
        self,
        cell: np.ndarray,
        hit: np.ndarray,
        value: np.ndarray,
        weight: np.ndarray,
        group: np.ndarray | None = None,
    ) -> None:
        """Add items. `cell` is a flat index into the grid, and `group` a row of the draws."""
        self.is_occupied[cell % self._shape[-1]] = True
        size = int(np.prod(self._shape))
        amounts = weight, hit * weight, value * weight
        for totals, amount in zip(self._totals.reshape(3, size, -1), amounts, strict=True):
            if self._draws is None:
                totals[:, 0] += np.bincount(cell, amount, size)
            else:
                by_group = csr_array((amount, (cell, group)), (size, len(self._draws)), float)
                filled = np.flatnonzero(np.diff(by_group.indptr))
                totals[filled] += by_group[filled] @ self._draws

    def add_ranked(
        self,
        values: np.ndarray,
        hits: np.ndarray,
        weight: np.ndarray,
        curve: np.ndarray | int = 0,
        group: np.ndarray | None = None,
    ) -> None:
        """Add items by their value from 0 to 1, which picks the cell along the last axis."""
        cells = self._shape[-1]
        cell = cell_of(torch.from_numpy(values), cells).numpy()
        self.add(curve * cells + cell, hits, values, weight, group)

    def cells(self, *, skip_empty: bool = False) -> Cells:
        """The totals so far. Skipping the last axis's empty cells changes no metric."""
        totals = self._totals
        if skip_empty:
            totals = totals.compress(self.is_occupied, axis=len(self._shape))
        if self._draws is not None:
            totals = np.moveaxis(totals, -1, 1)
        return Cells(*torch.from_numpy(totals))
