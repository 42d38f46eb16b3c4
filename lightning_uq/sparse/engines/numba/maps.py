"""The neighbours of sorted keys, found by merging and not by searching."""

import numpy as np
from numba import njit

from lightning_uq.sparse.keys import CENTRE


@njit(cache=True)
def neighbour_pairs(
    keys: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `inputs`, `outputs` and `starts` of a 3³ map. Opposite offsets share one walk."""
    sites = len(keys)
    found = np.empty((2, CENTRE * sites + 1), np.int64)
    starts = np.zeros(len(steps) + 1, np.int64)
    count = 0
    for offset in range(CENTRE):
        source = target = 0
        while source < sites and target < sites:
            # Written without branches, which the processor could not predict.
            gap = keys[source] - keys[target] - steps[offset]
            found[0, count], found[1, count] = source, target
            count += gap == 0
            source += gap <= 0
            target += gap >= 0
        starts[offset + 1] = count

    total = 2 * count + sites
    inputs, outputs = np.empty(total, np.int64), np.empty(total, np.int64)
    for site in range(sites):
        inputs[count + site] = outputs[count + site] = site
    for offset in range(CENTRE):
        first, stop = starts[offset], starts[offset + 1]
        mirror = total - stop - first
        starts[len(steps) - offset] = total - first
        for pair in range(first, stop):
            inputs[pair] = outputs[pair + mirror] = found[0, pair]
            outputs[pair] = inputs[pair + mirror] = found[1, pair]
    starts[CENTRE + 1] = count + sites
    return inputs, outputs, starts
