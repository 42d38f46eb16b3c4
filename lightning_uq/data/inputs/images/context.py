"""Input features that describe each voxel's neighbourhood, computed without labels.

A small network in a short training sees neither how large a cluster of touching voxels is, nor
how straight. These features say so, and are invariant under rotations, reflections and shifts.
"""

from collections.abc import Iterator
from itertools import product

import numba
import numpy as np
from scipy.spatial import KDTree

from lightning_uq.data.connected_voxels import touching_groups
from lightning_uq.data.event import voxel_keys
from lightning_uq.errors import InputError
from lightning_uq.runtime.compiled import njit
from lightning_uq.runtime.progress import progress

_RADII = np.array([3.0, 8.0, 24.0])
_HALO_RADII = np.array([16.0, 48.0])
LARGEST_BLIP = 10
CONTEXT_WIDTH = 3 + len(_HALO_RADII) + 4 * len(_RADII)

# A voxel's neighbours all lie in the cells of this size that touch its own.
_CELL = int(_HALO_RADII[-1])
_MAX_PAIRS = 10**10
# An image up to this size is done in one call. A larger one is done in parts of at most this size.
_PART_VOXELS = 20_000


def voxel_context(coords: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the features `[voxels, CONTEXT_WIDTH]` of one image, each scaled to order 1."""
    if not len(coords):
        return np.zeros((0, CONTEXT_WIDTH))
    _, first, site = np.unique(voxel_keys(coords), return_index=True, return_inverse=True)
    points = coords[first]
    weight = np.bincount(site, energy) + 1e-6
    _check_density(points)
    cluster, sizes = touching_groups(points, np.zeros(len(points), int))
    is_blip = (sizes <= LARGEST_BLIP)[cluster]
    mean_energy = np.bincount(cluster, weight) / sizes
    features = np.empty((len(points), CONTEXT_WIDTH))
    features[:, :3] = np.column_stack(
        [np.log(sizes[cluster]) / 2 - 2, is_blip, np.log(mean_energy[cluster] + 0.01) + 1]
    )
    for rows, nearby in _parts(points):
        known = points[nearby].astype(float), weight[nearby], cluster[nearby], is_blip[nearby]
        blips, moments = _neighbourhoods(nearby.searchsorted(rows), *known)
        columns = [np.log1p(blips) / 2, *_shapes(moments)]
        features[rows, 3:] = np.column_stack(columns)
    return features[site]


def _check_density(points: np.ndarray) -> None:
    """Refuse an image with too many pairs of nearby voxels, as the time grows with their number."""
    if len(points) ** 2 <= _MAX_PAIRS:
        return
    cells = points // _CELL
    _, first, counts = np.unique(voxel_keys(cells), return_index=True, return_counts=True)
    tree = KDTree(cells[first])
    if (
        pairs := tree.count_neighbors(tree, 1, p=np.inf, weights=counts.astype(float))
    ) > _MAX_PAIRS:
        raise InputError(
            f"its {len(points):,} voxels make {pairs:.1e} nearby pairs, past the limit of "
            f"{_MAX_PAIRS:.0e} for the context features. Set image.context=false, or cut the "
            "voxels of least energy."
        )


def _parts(points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of rows, each with the rising rows of all voxels that may be near them."""
    if len(points) <= _PART_VOXELS:
        yield np.arange(len(points)), np.arange(len(points))
        return
    # The points are sorted by x already, so it is enough to divide y and z.
    cells = points[:, 1:] // _CELL
    order = np.lexsort(cells.T)
    groups = np.split(order, np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1)
    rows_of = {tuple(cells[rows[0]].tolist()): rows for rows in groups}
    for (y, z), rows in progress(rows_of.items(), label="a large event's context", unit="cell"):
        around = product((y - 1, y, y + 1), (z - 1, z, z + 1))
        nearby = np.sort(np.concatenate([rows_of[cell] for cell in around if cell in rows_of]))
        # Python handles a signal only between two compiled calls, so each is kept short.
        size = int(np.clip(_PART_VOXELS**2 // len(nearby), 1000, _PART_VOXELS))
        for first in range(0, len(rows), size):
            yield rows[first : first + size], nearby


def _shapes(moments: np.ndarray) -> list[np.ndarray]:
    """Return for each radius the energy, the width, and the voxel's offset from axis and centre."""
    width, off_axis, off_centre = _about_main_axis(moments.reshape(-1, 10)).reshape(
        3, -1, len(_RADII)
    )
    return [
        np.log(moments[..., 0] / _RADII + 0.01),
        np.log(width + 0.05) / 2,
        np.log(off_axis + 0.05) / 2,
        4 * np.sqrt(off_centre) / _RADII,
    ]


@njit()
def _about_main_axis(moments: np.ndarray) -> np.ndarray:
    """Return the squares of the width, and of the offsets from the main axis and the centre."""
    squares = np.empty((3, len(moments)))
    for row in range(len(moments)):
        m, scale = moments[row], 1 / moments[row, 0]
        x, y, z = m[1] * scale, m[2] * scale, m[3] * scale
        xx, yy, zz = m[4] * scale - x * x, m[5] * scale - y * y, m[6] * scale - z * z
        xy, xz, yz = m[7] * scale - x * y, m[8] * scale - x * z, m[9] * scale - y * z
        # High powers of a scatter matrix project onto its main axis, and cost less than its
        # eigenvectors. The diagonal is a, b, c, and the rest is d, e, f.
        a, b, c, d, e, f = xx + 1e-9, yy + 1e-9, zz + 1e-9, xy, xz, yz
        for _ in range(4):
            scale = 1 / (a * a + b * b + c * c + 2 * (d * d + e * e + f * f))
            a, b, c, d, e, f = (
                (a * a + d * d + e * e) * scale,
                (d * d + b * b + f * f) * scale,
                (e * e + f * f + c * c) * scale,
                (a * d + d * b + e * f) * scale,
                (a * e + d * f + e * c) * scale,
                (d * e + b * f + f * c) * scale,
            )
        along = a * xx + b * yy + c * zz + 2 * (d * xy + e * xz + f * yz)
        offset = a * x * x + b * y * y + c * z * z + 2 * (d * x * y + e * x * z + f * y * z)
        squares[2, row] = x * x + y * y + z * z
        squares[0, row], squares[1, row] = xx + yy + zz - along, squares[2, row] - offset
    return squares


# The sums may be taken in any order, which lets the processor add several pairs at once.
@njit(fastmath={"reassoc", "contract", "nsz"})
def _neighbourhoods(
    rows: np.ndarray,
    points: np.ndarray,
    weight: np.ndarray,
    cluster: np.ndarray,
    is_blip: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For some `rows` of `points`, sorted by x, count nearby blips and sum its cluster's moments.

    The moments are the weighted sums of 1, x, y, z, xx, yy, zz, xy, xz and yz over the voxels
    within each radius, where x, y, z is a voxel's displacement.
    """
    blips = np.zeros((len(rows), len(_HALO_RADII)))
    moments = np.zeros((len(rows), len(_RADII), 10))
    xs, ys, zs = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    blip_xs, blip_ys, blip_zs = xs[is_blip], ys[is_blip], zs[is_blip]
    for row, a in enumerate(rows):
        for ring, radius in enumerate(_HALO_RADII):
            count = 0
            for b in _within(blip_xs, xs[a], radius):
                x, y, z = blip_xs[b] - xs[a], blip_ys[b] - ys[a], blip_zs[b] - zs[a]
                count += 1 if x * x + y * y + z * z <= radius * radius else 0
            blips[row, ring] = count
        for ring, radius in enumerate(_RADII):
            s = sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
            for b in _within(xs, xs[a], radius):
                x, y, z, w = xs[b] - xs[a], ys[b] - ys[a], zs[b] - zs[a], weight[b]
                is_near = (x * x + y * y + z * z <= radius * radius) & (cluster[b] == cluster[a])
                w = w if is_near else 0.0
                s, sx, sy, sz = s + w, sx + w * x, sy + w * y, sz + w * z
                xx, yy, zz = xx + w * x * x, yy + w * y * y, zz + w * z * z
                xy, xz, yz = xy + w * x * y, xz + w * x * z, yz + w * y * z
            for column, total in enumerate((s, sx, sy, sz, xx, yy, zz, xy, xz, yz)):
                moments[row, ring, column] = total
    return blips, moments


@numba.njit
def _within(xs: np.ndarray, x: float, radius: float) -> range:
    """Return the rows of the sorted whole numbers `xs` that are within `radius` of x."""
    # Unsigned indices spare each look-up a test for a negative one.
    first, stop = np.searchsorted(xs, x - radius), np.searchsorted(xs, x + radius + 0.5)
    return range(np.uint64(first), np.uint64(stop))
