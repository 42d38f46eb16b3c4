"""The geometry and calorimetry of particles, and of pairs of them."""

from collections.abc import Sequence

import numpy as np

from lightning_uq.data.event import Semantic
from lightning_uq.data.inputs.graphs.closest import closest_pairs
from lightning_uq.data.inputs.graphs.layout import DEDX_RADII, PAPER_RADIUS
from lightning_uq.runtime.compiled import njit

_BRAGG_RADIUS = 10


class PointClouds:
    """The voxels of some particles, stored one particle after another."""

    def __init__(self, points: np.ndarray, energy: np.ndarray, sizes: np.ndarray) -> None:
        self.points, self.energy, self.sizes = points, energy, sizes
        self.bounds = np.concatenate([[0], np.cumsum(sizes)])

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.bounds[:-1], dtype=np.float64)

    def each_voxel(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.sizes, axis=0)

    def point_of_largest(self, values: np.ndarray) -> np.ndarray:
        return self.points[_rows_of_largest(values, self.bounds)]

    def distances_from(self, origins: np.ndarray) -> np.ndarray:
        """Return each voxel's distance from its own particle's origin."""
        return _distances(self.points, self.bounds, np.ascontiguousarray(origins, float))

    def near(self, origins: np.ndarray, radii: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Return dE/dx within each radius of the origins, and the summed offsets from them."""
        origins, limits = np.ascontiguousarray(origins, float), np.array(radii, float)
        sums = _sums_within(self.points, self.energy, self.bounds, origins, limits)
        return _ratio(sums[..., 0], sums[..., 1]), sums[..., 2:]


def node_features(
    clouds: PointClouds, shape: np.ndarray, start: np.ndarray | None, end: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return every node feature by name. End points that are None are found from the geometry."""
    centre = clouds.total(clouds.points) / clouds.sizes[:, None]
    inertia, axis, straightness, along = _principal_axes(clouds, centre)
    if start is None:
        start, end = _geometric_ends(clouds, along, shape)
    else:
        start = clouds.point_of_largest(-clouds.distances_from(start))
        remoteness = clouds.distances_from(start) if end is None else -clouds.distances_from(end)
        end = clouds.point_of_largest(remoteness)

    energy = clouds.total(clouds.energy)
    mean = energy / clouds.sizes
    variance = clouds.total((clouds.energy - clouds.each_voxel(mean)) ** 2) / clouds.sizes
    features = {
        "centre": centre,
        "inertia": inertia.reshape(-1, 9),
        "axis": straightness[:, None] * axis,
        "voxels": clouds.sizes,
        "energy_mean": mean,
        "energy_std": np.sqrt(variance),
        "shape": shape,
        "start": start,
        "end": end,
        "direction": _unit(clouds.near(start, [PAPER_RADIUS])[1][0]),
        "energy": energy,
    }
    for name in ("start", "end"):
        dedx, _ = clouds.near(features[name], DEDX_RADII)
        features |= {f"dedx_{name}_{radius}": dedx[n] for n, radius in enumerate(DEDX_RADII)}
    return features


def edge_features(
    clouds: PointClouds, start: np.ndarray, end: np.ndarray, edges: np.ndarray
) -> dict[str, np.ndarray]:
    """Return every edge feature by name, for `edges` of shape `[2, edges]`."""
    source, target = edges
    closest = closest_pairs(clouds.points, clouds.bounds)
    a, b = clouds.points[closest[source, target]], clouds.points[closest[target, source]]
    unit = _unit(a - b)
    return {
        "source_point": a,
        "target_point": b,
        "unit": unit,
        "gap": _length(a - b),
        "outer": (unit[:, :, None] * unit[:, None, :]).reshape(-1, 9),
        "start_start": _length(start[source] - start[target]),
        "start_end": _length(start[source] - end[target]),
        "end_start": _length(end[source] - start[target]),
        "end_end": _length(end[source] - end[target]),
    }


def _principal_axes(clouds: PointClouds, centre: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the scaled scatter matrix, main axis, 1 − λ2/λ3, and voxel positions on the axis."""
    offsets, distance = clouds.points - clouds.each_voxel(centre), clouds.distances_from(centre)
    scatter = np.stack([cloud.T @ cloud for cloud in np.split(offsets, clouds.bounds[1:-1])])
    values, vectors = np.linalg.eigh(scatter)
    axis = vectors[:, :, 2]
    along = np.einsum("ij,ij->i", offsets, clouds.each_voxel(axis))
    across = np.sqrt(np.maximum(distance**2 - along**2, 0))
    towards_wider_end = np.where(clouds.total(along * across) < 0, -1.0, 1.0)
    return (
        _ratio(scatter, values[:, 2, None, None]),
        axis * towards_wider_end[:, None],
        _ratio(values[:, 2] - values[:, 1], values[:, 2]),
        along * clouds.each_voxel(towards_wider_end),
    )


def _geometric_ends(
    clouds: PointClouds, along: np.ndarray, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the main axis. A track ends at its Bragg peak, others at the wide end."""
    narrow, wide = clouds.point_of_largest(-along), clouds.point_of_largest(along)
    at_narrow, at_wide = (clouds.near(point, [_BRAGG_RADIUS])[0][0] for point in (narrow, wide))
    swap = ((shape == Semantic.TRACK) & (at_narrow > at_wide))[:, None]
    return np.where(swap, wide, narrow), np.where(swap, narrow, wide)


@njit()
def _rows_of_largest(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    rows = bounds[:-1].copy()
    for particle in range(len(rows)):
        for row in range(bounds[particle], bounds[particle + 1]):
            if values[row] > values[rows[particle]]:
                rows[particle] = row
    return rows


@njit()
def _distances(points: np.ndarray, bounds: np.ndarray, origins: np.ndarray) -> np.ndarray:
    distances = np.empty(len(points))
    for particle in range(len(origins)):
        for row in range(bounds[particle], bounds[particle + 1]):
            squared = 0.0
            for axis in range(3):
                squared += (points[row, axis] - origins[particle, axis]) ** 2
            distances[row] = np.sqrt(squared)
    return distances


@njit()
def _sums_within(
    points: np.ndarray,
    energy: np.ndarray,
    bounds: np.ndarray,
    origins: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """Return `[radii, particles, 5]`: the energy, the largest distance and the summed offset."""
    sums, distances = np.zeros((len(radii), len(origins), 5)), _distances(points, bounds, origins)
    for ring in range(len(radii)):
        for particle in range(len(origins)):
            for row in range(bounds[particle], bounds[particle + 1]):
                if distances[row] <= radii[ring]:
                    sums[ring, particle, 0] += energy[row]
                    sums[ring, particle, 1] = max(sums[ring, particle, 1], distances[row])
                    for axis in range(3):
                        sums[ring, particle, 2 + axis] += (
                            points[row, axis] - origins[particle, axis]
                        )
    return sums


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return _ratio(vectors, _length(vectors)[:, None])


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where a particle is too small to define it."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
