"""How much of an ensemble's disagreement is due to its architectures, and how much to its seeds."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from lightning_uq.metrics.event_errors import student_factor

DISAGREEMENTS = ("architecture_entropy", "seed_entropy", "architecture_variance", "seed_variance")


def disagreement(samples: Tensor, design: "Design") -> dict[str, Tensor]:
    """For each item, what of the members' disagreement lies between architectures, and within.

    The two entropies add up to the members' mutual information. But with few seeds, part of their
    scatter shows between architectures. The variances are free of that, and are NaN where the
    members cannot give them.
    """
    alike = torch.from_numpy(design.alike).to(samples)
    own = torch.tensordot(alike / alike.sum(dim=1, keepdim=True), samples, 1)
    mean = samples.mean(dim=0)
    each, of_own, whole = (torch.special.entr(p).sum(dim=-1) for p in (samples, own, mean))
    centred = samples - mean

    def half_squared_distance(weights: np.ndarray) -> Tensor:
        laplacian = torch.from_numpy(np.diag(weights.sum(axis=1)) - weights).to(samples)
        return (centred * torch.tensordot(laplacian, centred, 1)).sum(dim=(0, 2))

    within, across = map(half_squared_distance, (design.within, design.across))
    parts = whole - of_own.mean(dim=0), (of_own - each).mean(dim=0), across - within, within
    return dict(zip(DISAGREEMENTS, parts, strict=True))


def summed_distances(samples: Tensor) -> Tensor:
    """`[members, members]`: half the squared distance of two members, summed over the items."""
    centred = (samples - samples.mean(dim=0)).flatten(1)
    products = centred @ centred.T
    return (products.diag()[:, None] + products.diag()) / 2 - products


class Design:
    """Which members share an architecture or a seed, and so the weight of each pair of them.

    Pairs that share a seed have no weight, since they also share their batches and perhaps their
    first weights. Weights `[members, members]` add up to 1, or are NaN if there is no such pair.

    Attributes:
        across: The weights of the pairs of two architectures.
        within: Those of the pairs of one. Each architecture has the weight that it has in `across`,
            so their difference is unbiased even if one scatters more, or has more seeds. An
            architecture with one seed is taken to scatter as the others do.
    """

    def __init__(self, architectures: ArrayLike, seeds: ArrayLike) -> None:
        self._architectures, self._seeds = np.asarray(architectures), np.asarray(seeds)
        self.alike = self._architectures[:, None] == self._architectures
        apart = self._seeds[:, None] != self._seeds
        own = apart & self.alike
        with np.errstate(invalid="ignore"):
            self._pooled, self.across = (p / p.sum() for p in (own, apart & ~self.alike))
        self._weight, pairs = self.across.sum(axis=1), self.alike @ own.sum(axis=1)
        self._has_one_seed = pairs == 0
        self._borrowed = self._weight[self._has_one_seed].sum()
        measured = own * (self.alike @ self._weight / pairs.clip(min=1))[:, None]
        self.within = measured + self._borrowed * self._pooled
        if np.isnan(self.across).any():
            self.within = self._pooled

    def share(self, distances: np.ndarray) -> float:
        """The architectures' share of the variance, from the members' `summed_distances`."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(1 - (self.within * distances).sum() / (self.across * distances).sum())

    def share_error(self, distances: np.ndarray) -> float:
        """The error of `share` from the choice of seeds, leaving out one network at a time."""
        without = np.array([self._share_without(n, distances) for n in range(len(distances))])
        share, variance = self.share(distances), 0.0
        for architecture in np.unique(self._architectures):
            moves = without[(self._architectures == architecture) & np.isfinite(without)] - share
            if (count := len(moves)) > 1:
                variance += student_factor(count - 1) ** 2 * (count - 1) * np.square(moves).mean()
        return math.hypot(math.sqrt(variance), self._one_seed_error(distances))

    def _share_without(self, member: int, distances: np.ndarray) -> float:
        kept = np.arange(len(distances)) != member
        others = Design(self._architectures[kept], self._seeds[kept])
        return others.share(distances[np.ix_(kept, kept)])

    def _one_seed_error(self, distances: np.ndarray) -> float:
        """How far the share moves if a lone network's distance is all due to its seed, or none.

        Nothing in the members tells which, since one seed in a few is often an outlier.
        """
        pooled, total = (self._pooled * distances).sum(), (self.across * distances).sum()
        own_pairs = self._pooled > 0
        sums, pairs = (self.alike @ p.sum(axis=1) for p in (own_pairs * distances, own_pairs))
        scatter = np.where(self._has_one_seed, pooled, sums / pairs.clip(min=1))
        excess = self.across * (distances - (scatter[:, None] + scatter) / 2)
        of_lone = excess[self._has_one_seed[:, None] | self._has_one_seed].sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(max(abs(of_lone), self._borrowed * pooled) / total)
