"""The quantities that are compared, and how far each event moves each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from lightning_uq.experiment.checking.sums import DEDX_EDGES, DRIFT_BINS, Sums

DETECTOR = ("dedx", "attenuation", "dedx_spread", "heavy_dedx", "width", "lit", "faintest", "gaps")
MIX = ("probs", "multiplicity")
APPEARANCE = (
    *("entropy", "novelty", "novel", "features"),
    *("energy", "track_length", "isolated", "x", "y", "z"),
)
# Each is the ratio of these two sums.
_RATIOS = {
    **{name: (name, "segments") for name in ("width", "lit", "faintest", "gaps", "x", "y", "z")},
    **{name: (name, "new_items") for name in ("entropy", "novelty", "novel", "features")},
    "probs": ("probs", "items"),
    "energy": ("energy", "items"),
    "track_length": ("segments", "items"),
    "isolated": ("isolated", "voxels"),
    "multiplicity": ("multiplicity", "events"),
    "accuracy": ("correct", "scored"),
    "coverage": ("covered", "scored"),
}
LOG_DEDX = np.log(DEDX_EDGES[1:] * DEDX_EDGES[:-1]) / 2
# From the middle of the drift, in units of its length.
DRIFT = (np.arange(DRIFT_BINS) + 0.5) / DRIFT_BINS - 0.5
_STEP = LOG_DEDX[1] - LOG_DEDX[0]
_LINE = np.column_stack([np.ones(DRIFT_BINS), DRIFT])
# The width in log dE/dx of the Gaussian window in which the peak is fitted.
_WINDOW = 0.15
# From about here on, a track is a hadron that is about to stop, whatever energy it had.
_HEAVY = np.log(4)
_SLOPES = np.linspace(-2, 2, 21)
_FEWEST_EVENTS = 5


@dataclass(frozen=True, eq=False)
class Estimate:
    """The quantities of one sample. One that too few events determine is NaN.

    Attributes:
        names: The name of each. `probs` and `features` take several places.
        values: `[quantities]`.
        moves: `[events, parts, quantities]`, the change that each part of each event makes, to
            first order. The covariance is the sum of the events' outer products.
        peak: The log dE/dx of minimum-ionising tracks at half the drift, and its change over it.
    """

    names: np.ndarray
    values: np.ndarray
    moves: np.ndarray
    peak: np.ndarray

    def among(self, names: Sequence[str]) -> np.ndarray:
        return np.flatnonzero([name in names for name in self.names])


def estimate(sums: Sums, weights: np.ndarray | None = None, start: Any = None) -> Estimate:
    """Compute the quantities, with `weights` for the parts. The peak is sought from `start`."""
    weights = np.ones(sums.parts) if weights is None else weights
    tracks = sums["tracks"].reshape(len(sums), sums.parts, -1)
    total = sums.total("tracks", weights)
    if start is None:
        smooth = gaussian_filter1d(total.sum(axis=0), _WINDOW / _STEP)
        start = np.array([LOG_DEDX[smooth.argmax()], 0])
    peak = _fit_peak(total, start)
    residual, window = _around(peak)
    heavy = (0.5 + (residual - _HEAVY) / 0.4).clip(0, 1)
    tables = [window, window * residual, window * residual * DRIFT[:, None]]
    tables += [window * residual**2, heavy, heavy * residual]
    inner = tracks.reshape(-1, total.size) @ np.reshape(tables, (len(tables), -1)).T
    inner = inner.reshape(len(sums), sums.parts, -1) * weights[:, None]
    # The curvature of the fit. Where there is hardly a peak it is held above 0.
    curvature = np.maximum((total * window * (1 - (residual / _WINDOW) ** 2)).sum(axis=1), 0)
    moves = inner[..., 1:3] @ np.linalg.inv(
        _normal(curvature + 0.02 * (total * window).sum(axis=1))
    )
    line = peak if _are_enough(inner[..., 0]) else np.full(2, np.nan)
    found = {
        "dedx": (line[:1], moves[..., :1]),
        "attenuation": (line[1:], moves[..., 1:]),
        "dedx_spread": _ratio(inner[..., 3], inner[..., 0]),
        "heavy_dedx": _ratio(inner[..., 5], inner[..., 4]),
    }
    for name, (above, below) in _RATIOS.items():
        if above in sums.arrays and below in sums.arrays:
            top = sums[above].reshape(len(sums), sums.parts, -1) * weights[:, None]
            found[name] = _ratio(top, sums[below] * weights)
    values, all_moves = zip(*found.values(), strict=True)
    names = np.repeat(list(found), list(map(len, values)))
    return Estimate(names, np.concatenate(values), np.concatenate(all_moves, axis=2), peak)


def matching_peak(tracks: np.ndarray, reference: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """Say roughly where the `peak` of one histogram `[drift, dE/dx]` lies in another.

    The whole spectrum is matched, so that a higher peak of protons or photons does not mislead.
    """
    smooth = gaussian_filter1d(reference, 1.5, axis=1)
    overlap = np.array([np.correlate(*pair, "full") for pair in zip(tracks, smooth, strict=True)])
    if not overlap.any():
        return peak
    shifts = np.arange(overlap.shape[1])
    tilts = np.rint(np.outer(_SLOPES, DRIFT) / _STEP).astype(int)
    places = (shifts + tilts[..., None]).clip(0, shifts[-1])
    score = overlap[np.arange(DRIFT_BINS)[:, None], places].sum(axis=1)
    # Tracks at a single drift distance fit any slope, and should get none.
    score *= 1 - 0.05 * np.abs(_SLOPES[:, None])
    slope, shift = np.unravel_index(score.argmax(), score.shape)
    return peak + np.array([(shift - len(LOG_DEDX) + 1) * _STEP, _SLOPES[slope]])


def peak_by_drift(sums: Sums, weights: np.ndarray, peak: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the peak's log dE/dx in each bin of drift distance alone, and its error."""
    tracks = np.einsum("epdb,p->edb", sums["tracks"], weights)
    total, level = tracks.sum(axis=0), _LINE @ peak
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(30):
            residual = LOG_DEDX - level[:, None]
            window = np.exp(-((residual / _WINDOW) ** 2) / 2)
            level = (total * window) @ LOG_DEDX / (total * window).sum(axis=1)
        curvature = (total * window * (1 - (residual / _WINDOW) ** 2)).sum(axis=1)
        error = np.linalg.norm((tracks * window * residual).sum(axis=2), axis=0) / curvature
    is_known = [_are_enough(each) for each in (tracks * window).transpose(1, 0, 2)] & (error > 0)
    return np.where(is_known, level, np.nan), np.where(is_known, error, np.nan)


def _fit_peak(tracks: np.ndarray, peak: np.ndarray) -> np.ndarray:
    """Climb to the line in drift distance along which log dE/dx is densest (mean shift)."""
    for _ in range(100):
        residual, window = _around(peak)
        near = tracks * window
        step = np.linalg.solve(_normal(near.sum(axis=1)), (near * residual).sum(axis=1) @ _LINE)
        peak = peak + step
        if np.abs(step).max() < 2e-5:
            break
    return peak


def _around(peak: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    residual = LOG_DEDX - (_LINE @ peak)[:, None]
    return residual, np.exp(-((residual / _WINDOW) ** 2) / 2)


def _normal(weight: np.ndarray) -> np.ndarray:
    """The matrix of a weighted fit of a line, which stays invertible with one drift bin or none."""
    return (_LINE.T * weight) @ _LINE + (1e-6 * weight.sum() + 1e-100) * np.eye(2)


def _ratio(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    above = above.reshape(*below.shape, -1)
    if not _are_enough(below):
        return np.full(above.shape[2], np.nan), np.zeros(above.shape)
    total = below.sum()
    value = above.sum(axis=(0, 1)) / total
    return value, (above - value * below[..., None]) / total


def _are_enough(counts: np.ndarray) -> bool:
    by_event = counts.sum(axis=1)
    return bool(by_event.sum() ** 2 > _FEWEST_EVENTS * np.square(by_event).sum())
