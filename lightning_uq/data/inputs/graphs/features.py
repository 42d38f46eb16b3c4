"""The geometry and calorimetry of particles, and of pairs of them."""

import numpy as np

from lightning_uq.data.event import Semantic
from lightning_uq.data.inputs.graphs.closest import closest_pairs
from lightning_uq.data.inputs.graphs.layout import DEDX_RADII, PAPER_RADIUS

_BRAGG_RADIUS = 10


class PointClouds:
    """The voxels of some particles, stored one particle after another."""

    def __init__(self, points: np.ndarray, energy: np.ndarray, sizes: np.ndarray) -> None:
        self.points, self.energy, self.sizes = points, energy, sizes
        self.bounds = np.concatenate([[0], np.cumsum(sizes)])

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.bounds[:-1], dtype=np.float64)

    def largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.bounds[:-1])

    def each_voxel(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.sizes, axis=0)

    def point_of_largest(self, values: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(values == self.each_voxel(self.largest(values)))
        return self.points[rows[np.searchsorted(rows, self.bounds[:-1])]]

    def offsets_from(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each voxel's displacement and distance from its own particle's origin."""
        offsets = self.points - self.each_voxel(origins)
        return offsets, _length(offsets)


def node_features(
    clouds: PointClouds, shape: np.ndarray, start: np.ndarray | None, end: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return every node feature by name. End points that are None are found from the geometry."""
    centre = clouds.total(clouds.points) / clouds.sizes[:, None]
    inertia, axis, straightness, along = _principal_axes(clouds, centre)
    if start is None:
        start, end = _geometric_ends(clouds, along, shape)
    else:
        start = clouds.point_of_largest(-clouds.offsets_from(start)[1])
        remoteness = clouds.offsets_from(start)[1] if end is None else -clouds.offsets_from(end)[1]
        end = clouds.point_of_largest(remoteness)

    energy = clouds.total(clouds.energy)
    mean = energy / clouds.sizes
    variance = clouds.total((clouds.energy - clouds.each_voxel(mean)) ** 2) / clouds.sizes
    offsets, from_start = clouds.offsets_from(start)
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
        "direction": _unit(clouds.total(offsets * (from_start <= PAPER_RADIUS)[:, None])),
        "energy": energy,
    }
    for name, distance in (("start", from_start), ("end", clouds.offsets_from(end)[1])):
        for radius in DEDX_RADII:
            features[f"dedx_{name}_{radius}"] = _dedx(clouds, distance, radius)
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
    offsets, distance = clouds.offsets_from(centre)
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
    at_narrow, at_wide = (
        _dedx(clouds, clouds.offsets_from(point)[1], _BRAGG_RADIUS) for point in (narrow, wide)
    )
    swap = ((shape == Semantic.TRACK) & (at_narrow > at_wide))[:, None]
    return np.where(swap, wide, narrow), np.where(swap, narrow, wide)


def _dedx(clouds: PointClouds, distance: np.ndarray, radius: float) -> np.ndarray:
    near = distance <= radius
    return _ratio(clouds.total(clouds.energy * near), clouds.largest(distance * near))


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return _ratio(vectors, _length(vectors)[:, None])


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where a particle is too small to define it."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
