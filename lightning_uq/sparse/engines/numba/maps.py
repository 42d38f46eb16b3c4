"""Builds kernel maps by merging sorted keys, with no search and no sort.

The loops avoid branches, which the processor could not predict.
"""

from typing import NamedTuple

import numpy as np

from lightning_uq.runtime.compiled import njit
from lightning_uq.sparse.keys import CENTRE, NEIGHBOUR_STEPS

_STEPS = np.array(NEIGHBOUR_STEPS)
# Four columns along z that come before a site's own, each as the offset of its lowest voxel.
_COLUMNS, _ALONG_Z = (0, 3, 6, 1), 9
_BELOW = CENTRE - _ALONG_Z
_END = np.iinfo(np.int64).max
_LOOK_AHEAD = 4
_CORNERS = 8


class KernelMap(NamedTuple):
    """The pairs of an input row and an output row that each offset of a kernel joins.

    Attributes:
        rows: All lists of rows, as int32. Each list rises.
        lists: `[offsets, 3]`: where in `rows` the inputs start, and the outputs, and their count.
        work: For each output row, a measure of the pairs before it. Tiles are cut evenly in it.
        input_rows: How many rows the input has.
        centre: The offset that joins every row to itself, or −1.
    """

    rows: np.ndarray
    lists: np.ndarray
    work: np.ndarray
    input_rows: int
    centre: int


def neighbour_maps(keys: np.ndarray) -> tuple[KernelMap, KernelMap]:
    """Return the map of a 3³ convolution, and its transpose."""
    sites = len(keys)
    rows, work = np.empty((len(_STEPS), sites + 1), np.int32), np.empty(sites, np.int32)
    counts, places = np.zeros(len(_STEPS), np.int64), np.zeros(len(_COLUMNS), np.int64)
    _find_neighbours(np.append(keys, [_END] * _LOOK_AHEAD), _STEPS, rows, counts, places, work)
    # The inputs of an offset are the outputs of its opposite.
    starts = np.arange(len(_STEPS)) * (sites + 1)
    lists = np.column_stack([starts, starts[::-1], np.maximum(counts, counts[::-1])])
    there = KernelMap(rows.reshape(-1), lists, work, sites, CENTRE)
    return there, there._replace(lists=lists[::-1].copy())


@njit()
def _find_neighbours(
    keys: np.ndarray,
    steps: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    work: np.ndarray,
) -> None:
    # Unsigned indices spare numba's check for negative ones.
    index, pairs, last = np.uint64, 0, 2 * CENTRE
    for site in range(len(work)):
        work[site] = pairs >> 4
        pairs += 1
        for column in range(len(_COLUMNS)):
            lowest = _COLUMNS[column]
            wanted, place = keys[site] + steps[index(lowest)], places[column]
            passed = _LOOK_AHEAD
            while passed == _LOOK_AHEAD:
                passed = 0
                for ahead in range(_LOOK_AHEAD):
                    passed += keys[index(place + ahead)] < wanted
                place += passed
            places[column] = place
            for z in range(3):
                offset = lowest + z * _ALONG_Z
                count, found = counts[index(offset)], keys[index(place)] == wanted + z
                rows[index(offset), index(count)] = place
                rows[index(last - offset), index(count)] = site
                counts[index(offset)] = count + found
                place += found
                pairs += 2 * found
        count, found = counts[_BELOW], keys[site - 1] == keys[site] - 1
        rows[_BELOW, index(count)], rows[last - _BELOW, index(count)] = site - 1, site
        counts[_BELOW] = count + found
        pairs += 2 * found
        rows[CENTRE, site] = site
    counts[CENTRE] = len(work)


def parent_maps(keys: np.ndarray) -> tuple[np.ndarray, KernelMap, KernelMap]:
    """Return the coarser level's keys, as `keys.halve` does, and the maps down to it and back."""
    sites, counts = len(keys), np.zeros(_CORNERS, np.int64)
    halved, corner = np.empty_like(keys), np.empty(sites, np.uint8)
    _halve(keys, halved, corner, counts)
    # Each corner's list has one more place, which marks its end.
    starts, size = np.cumsum(counts + 1) - (counts + 1), sites + _CORNERS
    rows, coarse = np.empty((2, size), np.int32), np.empty(sites, np.int64)
    heads = np.stack([starts, starts]).astype(np.uint64)
    parents = _merge_corners(halved, corner, heads, np.full(size, _END), rows, coarse)
    down, up = (
        KernelMap(rows.reshape(-1), np.column_stack([*lists, counts]), work, inputs, -1)
        for lists, work, inputs in (
            ((starts, starts + size), np.arange(parents, dtype=np.int32), sites),
            ((starts + size, starts), np.arange(sites, dtype=np.int32), parents),
        )
    )
    return coarse[:parents], down, up


@njit()
def _halve(keys: np.ndarray, halved: np.ndarray, corner: np.ndarray, counts: np.ndarray) -> None:
    for site in range(len(keys)):
        key = keys[site]
        halved[site] = (key >> 48 << 48) | ((key >> 1) & 0x7FFF_7FFF_7FFF)
        corner[site] = ((key >> 32) & 1) | ((key >> 15) & 2) | ((key << 2) & 4)
        counts[corner[site]] += 1


@njit()
def _merge_corners(
    halved: np.ndarray,
    corner: np.ndarray,
    heads: np.ndarray,
    by_corner: np.ndarray,
    rows: np.ndarray,
    coarse: np.ndarray,
) -> int:
    """The sites at one corner of their parents are in their parents' order, so merge the eight."""
    for site in range(len(halved)):
        place = heads[0, corner[site]]
        by_corner[place], rows[0, place] = halved[site], site
        heads[0, corner[site]] = place + np.uint64(1)
    for parent in range(len(halved)):
        lowest = _END
        for each in range(_CORNERS):
            lowest = min(lowest, by_corner[heads[1, each]])
        if lowest == _END:
            return parent
        coarse[parent] = lowest
        for each in range(_CORNERS):
            place = heads[1, each]
            rows[1, place] = parent
            heads[1, each] = place + np.uint64(by_corner[place] == lowest)
    return len(halved)
