"""Builds the kernel map of a 3³ convolution by merging sorted keys, with no search."""

import numpy as np
from numba import prange

from lightning_uq.runtime.compiled import njit
from lightning_uq.sparse.keys import CENTRE


@njit()
def neighbour_pairs(
    keys: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `inputs`, `outputs` and `starts` of a 3³ map. Opposite offsets share one merge."""
    sites = len(keys)
    found, counts = np.empty((CENTRE, 2, sites + 1), np.int64), np.empty(CENTRE, np.int64)
    _walk_all(keys, steps, found, counts)
    total = 2 * counts.sum() + sites
    inputs, outputs = np.empty(total, np.int64), np.empty(total, np.int64)
    starts = np.zeros(len(steps) + 1, np.int64)
    for offset in range(CENTRE):
        first = starts[offset]
        starts[offset + 1] = first + counts[offset]
        starts[len(steps) - offset] = total - first
        mirror = total - starts[offset + 1]
        for pair in range(counts[offset]):
            inputs[first + pair] = outputs[mirror + pair] = found[offset, 0, pair]
            outputs[first + pair] = inputs[mirror + pair] = found[offset, 1, pair]
    first = starts[CENTRE]
    starts[CENTRE + 1] = first + sites
    for site in range(sites):
        inputs[first + site] = outputs[first + site] = site
    return inputs, outputs, starts


@njit(parallel=True)
def _walk_all(keys: np.ndarray, steps: np.ndarray, found: np.ndarray, counts: np.ndarray) -> None:
    for offset in prange(len(counts)):
        counts[offset] = _walk(keys, steps[offset], found[offset])


@njit()
def _walk(keys: np.ndarray, step: int, found: np.ndarray) -> int:
    """Fill `found` with the rows whose keys are `step` apart, and count them."""
    source = target = count = 0
    while source < len(keys) and target < len(keys):
        # Written without branches, which the processor could not predict.
        gap = keys[source] - keys[target] - step
        found[0, count], found[1, count] = source, target
        count += gap == 0
        source += gap <= 0
        target += gap >= 0
    return count
