"""Converts larcv's first and last steps to each particle's start and end point, in voxel indices.

Most files give positions in cm, some in voxels, and some not at all. No field says which.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lightning_uq.data.event import UNKNOWN, Semantic
from lightning_uq.data.readers.base import Notes

UNITS = ("cm", "voxels")
# The unit of points that are set, but fit neither.
NEITHER = "neither"

# Newer files mark an unset position with about −9e12, and older ones with zeros.
_MAX_POSITION = 1e9
_NEAR_VOXELS = 3
_ENOUGH_POINTS = 20


@dataclass(frozen=True)
class Steps:
    """The first and last step of each cluster in one event, and the voxels to compare them with.

    Attributes:
        first: `[clusters, 4]`, x, y, z and the time, as stored.
        last: The same for the last step.
        frame: The image's low corner and voxel size in cm, if the file has them.
        coords: `[hits, 3]`, the voxels of all clusters.
        cluster: `[hits]`, the cluster of each.
    """

    first: np.ndarray
    last: np.ndarray
    frame: np.ndarray | None
    coords: np.ndarray
    cluster: np.ndarray

    def in_voxels(self, steps: np.ndarray, unit: str) -> np.ndarray:
        """Return `[clusters, 3]` voxel indices, with NaN for a step that is not set."""
        points = np.where(are_set(steps)[:, None], steps[:, :3], np.nan)
        if unit == "cm":
            if self.frame is None or not (self.frame[1] > 0).all():
                return np.full_like(points, np.nan)
            points = (points - self.frame[0]) / self.frame[1]
        # A voxel's index stands for its centre.
        return points - 0.5

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Return each hit's distance from the point of its cluster."""
        return np.linalg.norm(self.coords - points[self.cluster], axis=1)

    def farthest(self, points: np.ndarray) -> np.ndarray:
        """Return each cluster's voxel that is farthest from its point, or NaN if it has none."""
        order = np.lexsort((-self.distances(points), self.cluster))
        clusters, first = np.unique(self.cluster[order], return_index=True)
        found = np.full_like(points, np.nan)
        found[clusters] = self.coords[order[first]]
        return found


def are_set(steps: np.ndarray) -> np.ndarray:
    return (np.abs(steps[:, :3]) < _MAX_POSITION).all(axis=1) & steps.any(axis=1)


def find_unit(events: Iterable[Steps]) -> str | None:
    """Return the unit in which most first steps lie on their own clusters, or None if unset."""
    near, total = dict.fromkeys(UNITS, 0), 0
    for steps in events:
        total += int(are_set(steps.first)[np.unique(steps.cluster)].sum())
        for unit in UNITS:
            is_near = steps.distances(steps.in_voxels(steps.first, unit)) <= _NEAR_VOXELS
            near[unit] += len(np.unique(steps.cluster[is_near]))
        if total >= _ENOUGH_POINTS:
            break
    if not total:
        return None
    best = max(UNITS, key=near.__getitem__)
    return best if 2 * near[best] >= total else NEITHER


def end_points(
    steps: Steps, unit: str, row_of_cluster: np.ndarray, shape: np.ndarray, notes: Notes
) -> dict[str, np.ndarray]:
    """Return each particle's `start` and `end`, which are those of its earliest cluster."""
    start, end = (steps.in_voxels(each, unit) for each in (steps.first, steps.last))
    sizes = np.bincount(steps.cluster, minlength=len(start))
    is_unset = np.isnan(start[:, 0])
    ranked = np.lexsort((-sizes, steps.first[:, 3], is_unset, sizes == 0, row_of_cluster))
    earliest = ranked[np.unique(row_of_cluster[ranked], return_index=True)[1]]
    if (is_guessed := is_unset & (sizes > 0)).any():
        sums = [np.bincount(steps.cluster, axis, len(start)) for axis in steps.coords.T]
        centre = np.column_stack(sums) / np.maximum(sizes, 1)[:, None]
        start[is_guessed] = steps.farthest(centre)[is_guessed]
        reason = "particles have no start point, and start at their outermost voxel"
        notes[reason] += int(is_guessed[earliest].sum())
    # As in SPINE, a last step means something only for a track.
    is_stored = (shape == Semantic.TRACK) & ~np.isnan(end[:, 0]) & ~is_unset
    end = np.where(is_stored[:, None], end, steps.farthest(start))
    return {
        name: np.nan_to_num(points[earliest], nan=UNKNOWN).astype(np.float32)
        for name, points in (("start", start), ("end", end))
    }
