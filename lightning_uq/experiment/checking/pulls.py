"""Fits the detector's pulls to the differences in the quantities of tracks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.interpolate import CubicSpline

from lightning_uq.experiment.checking.comparison import Comparison, whitening
from lightning_uq.experiment.checking.quantities import DETECTOR, estimate, matching_peak
from lightning_uq.experiment.checking.sums import Sums

# A pull loses its constraint of ±1σ if it is this many errors from 0, or strains it as much.
_RELEASE = 2.5
_FREE_WIDTH = 100.0


@dataclass(frozen=True, eq=False)
class Templates:
    """How the `DETECTOR` quantities of the same events change with each nuisance, a row a point.

    Attributes:
        nuisance: The name of the one that is moved.
        pull: How far it is moved. The rows of a nuisance rise, and include 0.
        change: `[points, quantities]`.
        error: Its statistical error.
    """

    nuisance: np.ndarray
    pull: np.ndarray
    change: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, nominal: Sums, points: Iterable[tuple[str, float, Sums]]) -> Self:
        base, rows = estimate(nominal), {}
        places, nothing = base.among(DETECTOR), np.zeros(len(DETECTOR))
        for name, pull, sums in points:
            start = matching_peak(sums.total("tracks"), nominal.total("tracks"), base.peak)
            moved = estimate(sums, start=start)
            error = np.linalg.norm((moved.moves - base.moves).sum(axis=1), axis=0)
            rows[name, 0.0] = nothing, nothing
            rows[name, pull] = np.nan_to_num(moved.values - base.values)[places], error[places]
        order = list(dict.fromkeys(name for name, _ in rows))
        keys = sorted(rows, key=lambda key: (order.index(key[0]), key[1]))
        tables = np.reshape([rows[key] for key in keys], (len(keys), 2, len(DETECTOR)))
        names, pulls = np.array([key[0] for key in keys], str), np.array([key[1] for key in keys])
        return cls(names, pulls, tables[:, 0], tables[:, 1])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.nuisance.tolist()))

    @cached_property
    def _splines(self) -> list[tuple[np.ndarray, CubicSpline]]:
        """For each nuisance its rows, and the share that each row has in a change."""
        own = (np.flatnonzero(self.nuisance == name) for name in self.names)
        return [(rows, CubicSpline(self.pull[rows], np.eye(len(rows)))) for rows in own]

    def at(self, pulls: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the summed change, its slope in each pull, and its variance.

        A change follows a spline between the points, and a line beyond them. Half its gap
        from straight lines through the points counts as an error.
        """
        change, variance, slopes = np.zeros(len(DETECTOR)), np.zeros(len(DETECTOR)), []
        for (rows, spline), pull in zip(self._splines, pulls, strict=True):
            inside = min(max(pull, spline.x[0]), spline.x[-1])
            tangent = spline(inside, 1)
            shares = spline(inside) + (pull - inside) * tangent
            change += shares @ self.change[rows]
            variance += np.square(shares) @ np.square(self.error[rows])
            low = spline.x[1:-1].searchsorted(pull)
            part = (pull - spline.x[low]) / (spline.x[low + 1] - spline.x[low])
            shares[low : low + 2] -= (1 - part, part)
            variance += np.square(shares @ self.change[rows] / 2)
            slopes.append(tangent @ self.change[rows])
        return change, np.reshape(slopes, (-1, len(DETECTOR))).T, variance


def fit_pulls(comparison: Comparison, templates: Templates) -> dict[str, tuple[float, float]]:
    """Return each nuisance's pull and error, by least squares.

    Each starts with a Gaussian constraint of ±1σ, which is all that is known of one that the events
    do not measure. Where they demand more, the constraints are lifted one by one.
    """
    places = comparison.data.among(DETECTOR)
    difference = comparison.difference[places]
    covariance = comparison.covariance[np.ix_(places, places)]
    pulls, widths = np.zeros(len(templates.names)), np.ones(len(templates.names))
    while len(pulls):
        for turn in range(8):
            change, slopes, variance = templates.at(pulls.tolist())
            matrix = whitening(difference, covariance + np.diag(variance))
            design, target = matrix @ slopes, np.nan_to_num(difference) - change + slopes @ pulls
            inverse = np.linalg.inv(design.T @ design + np.diag(widths**-2))
            step = inverse @ design.T @ matrix @ target - pulls
            # Shorter steps settle a pull that would swing to and fro.
            pulls = pulls + (step if turn < 4 else step / 2)
            if np.abs(step).max() < 0.01:
                break
        variances = np.minimum(inverse.diagonal(), 1 - inverse.diagonal()).clip(min=1e-6)
        strains = np.where(widths == 1, np.abs(pulls) / np.sqrt(variances), 0)
        if strains.max() < _RELEASE:
            pairs = zip(pulls.tolist(), np.sqrt(inverse.diagonal()).tolist(), strict=True)
            return dict(zip(templates.names, pairs, strict=True))
        widths[strains.argmax()] = _FREE_WIDTH
    return {}


def with_pull_errors(
    comparison: Comparison, templates: Templates, pulls: Mapping[str, tuple[float, float]]
) -> Comparison:
    """Widen a comparison with the simulation at fitted pulls, by what their errors could move."""
    values, errors = np.reshape([pulls[name] for name in templates.names], (-1, 2)).T
    moves = np.zeros((len(comparison.difference), len(errors)))
    moves[comparison.data.among(DETECTOR)] = templates.at(values.tolist())[1] * errors
    return replace(comparison, covariance=comparison.covariance + moves @ moves.T)
