"""Finds short, straight pieces of track in an image, from its voxels alone.

The image is cut into cubes. A ball is put on the centre of charge of each, and is a segment if one
thin line of charge passes right through it. No label is used, and the energy scale changes nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from lightning_uq.data.event import Event, voxel_keys
from lightning_uq.runtime.compiled import njit

RADIUS = 4.5
_CUBE_BITS = 3
_FEWEST_VOXELS = 5
_MOST_ISOLATED = 2
# In square voxels. Along an evenly filled diameter, the variance is RADIUS² / 3.
_ALONG, _MOST_ACROSS = (0.7 * RADIUS**2 / 3, 1.3 * RADIUS**2 / 3), 1.2


@dataclass(frozen=True, eq=False)
class Segments:
    """The segments of an event, one row each. Lengths are in voxels.

    Attributes:
        voxel: The row in the event of a bright voxel of each.
        centre: `[segments, 3]`.
        energy: In MeV, over the length 2 × `RADIUS`.
        width: The variance of the charge in the direction in which it is thinnest.
        lit: The number of voxels.
        faintest: The least energy of one of them.
        has_gap: Whether a whole plane of it is missing, as a dead channel would cause.
        isolated: The rows in the event of voxels that have next to no others in their cube.
    """

    voxel: np.ndarray
    centre: np.ndarray
    energy: np.ndarray
    width: np.ndarray
    lit: np.ndarray
    faintest: np.ndarray
    has_gap: np.ndarray
    isolated: np.ndarray


def find_segments(event: Event) -> Segments:
    rows = np.flatnonzero(event.energy > 0)
    coords = event.coords.take(rows, axis=0).astype(np.int64)
    keys = voxel_keys(coords >> _CUBE_BITS)
    order = keys.argsort(kind="stable")
    rows, keys = rows[order], keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    sizes, bounds = np.diff(starts, append=len(keys)), np.append(starts, len(keys))
    cubes = np.flatnonzero(sizes >= _FEWEST_VOXELS)
    energy = event.energy[rows].astype(float)
    balls, spread = _balls(coords.take(order, axis=0), energy, keys[starts], bounds, cubes)
    # Most balls of a shower fail this, and so need no eigenvalues.
    near = np.flatnonzero(np.einsum("nii->n", spread) < _ALONG[1] + _MOST_ACROSS)
    thinnest, middle, along = np.linalg.eigvalsh(spread[near]).T
    is_line = (along > _ALONG[0]) & (along < _ALONG[1]) & (thinnest + middle < _MOST_ACROSS)
    balls = balls[near[is_line]]
    return Segments(
        voxel=rows[balls[:, 3].astype(int)],
        centre=balls[:, :3],
        energy=balls[:, 4],
        width=thinnest[is_line],
        lit=balls[:, 5],
        faintest=balls[:, 6],
        has_gap=balls[:, 7] > 0,
        isolated=rows[np.repeat(sizes <= _MOST_ISOLATED, sizes)],
    )


@njit()
def _balls(
    coords: np.ndarray, energy: np.ndarray, keys: np.ndarray, bounds: np.ndarray, cubes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Measure a ball for each of `cubes`. The voxels of cube n start at `bounds[n]`.

    Returns:
        Each ball's x, y, z, brightest voxel, energy, voxels, least energy and whether it has a gap;
        and the covariance of its charge.
    """
    balls, spread = np.zeros((len(cubes), 8)), np.zeros((len(cubes), 3, 3))
    step, mean, planes = np.zeros(3), np.zeros(3), np.zeros(3, np.int64)
    for n in range(len(cubes)):
        cube, ball, total = cubes[n], balls[n], 0.0
        brightest = bounds[cube]
        for voxel in range(bounds[cube], bounds[cube + 1]):
            total += energy[voxel]
            brightest = voxel if energy[voxel] > energy[brightest] else brightest
            for i in range(3):
                ball[i] += energy[voxel] * coords[voxel, i]
        for i in range(3):
            ball[i], mean[i], planes[i] = ball[i] / total, 0, 0
        ball[3], ball[6] = brightest, math.inf
        for column in range(9):
            key = keys[cube] + ((column // 3 - 1) << 32) + ((column % 3 - 1) << 16)
            first, stop = np.searchsorted(keys, key - 1), np.searchsorted(keys, key + 2)
            for voxel in range(bounds[first], bounds[stop]):
                for i in range(3):
                    step[i] = coords[voxel, i] - ball[i]
                distance = math.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2)
                # A voxel on the surface counts in part, so that every direction has one length.
                inside = min(RADIUS + 0.5 - distance, 1.0)
                if inside <= 0:
                    continue
                part = inside * energy[voxel]
                ball[4] += part
                ball[5] += inside
                ball[6] = min(ball[6], energy[voxel])
                for i in range(3):
                    mean[i] += part * step[i]
                    planes[i] |= 1 << (coords[voxel, i] - int(ball[i]) + 16)
                    for j in range(3):
                        spread[n, i, j] += part * step[i] * step[j]
        total = max(ball[4], 1e-300)
        for i in range(3):
            # Adding the lowest bit clears an unbroken row of bits.
            if (planes[i] + (planes[i] & -planes[i])) & planes[i]:
                ball[7] = 1
            for j in range(3):
                spread[n, i, j] = spread[n, i, j] / total - mean[i] / total * mean[j] / total
    return balls, spread
