"""PILArNet-M: one flat, variable-length row per event, with points stored cluster by cluster."""

import h5py
import numpy as np

from lightning_uq.data.event import (
    MAX_COORDINATE,
    PARTICLE_CLASSES,
    SEMANTIC_CLASSES,
    UNKNOWN,
    Event,
    Particles,
    check_voxel_count,
)
from lightning_uq.data.readers.hdf5 import EventFile
from lightning_uq.errors import InputError

_GRID = (768, 768, 768)
_POINT_WIDTH = 8
_SIZE, _FRAGMENT, _GROUP, _INTERACTION, _SEMANTIC, _PID = range(6)
_EXTRA_WIDTHS = (5, 6, 9, 11)
_PRIMARY = 5
# Codes 5 and 6 are ghost and unknown for shapes, and kaon or none for particles.
_HIGHEST_CODE = 6


class PilarnetMFile(EventFile):
    format = "pilarnet_m"

    @staticmethod
    def recognises(file: h5py.File) -> bool:
        return "point" in file and "cluster" in file

    def _inspect(self, file: h5py.File) -> int:
        # A row's length can fit both widths, but only revision 1 lacks `cluster_extra`.
        self._has_classes = "cluster_extra" in file
        self._has_primaries = False
        names = ["point", "cluster"] + ["cluster_extra"] * self._has_classes
        for name in names:
            rows = file[name]
            if not isinstance(rows, h5py.Dataset) or not h5py.check_vlen_dtype(rows.dtype):
                raise InputError(f"'{name}' must hold one variable-length row for each event")
        lengths = {name: len(file[name]) for name in names}
        if len(set(lengths.values())) > 1:
            raise InputError(f"its datasets disagree on the number of events: {lengths}")
        if self._has_classes:
            self._has_primaries = _extra_width(file) > _PRIMARY
        return lengths["point"]

    def _read(self, datasets: dict[str, h5py.Dataset], entry: int) -> Event:
        points = _table("point", datasets["point"][entry], _POINT_WIDTH)
        check_voxel_count(len(points))
        clusters = _table("cluster", datasets["cluster"][entry], 6 if self._has_classes else 5)
        clusters = clusters.astype(np.int64)
        sizes = clusters[:, _SIZE]
        if sizes.sum() != len(points) or (sizes < 0).any():
            raise InputError(
                f"the cluster sizes add up to {sizes.sum()}, but there are {len(points)} points"
            )
        position = points[:, :3]
        if not ((position == np.rint(position)) & (np.abs(position) <= MAX_COORDINATE)).all():
            raise InputError("a point's x, y or z is not a whole voxel index")

        semantic = _known(clusters[:, _SEMANTIC], len(SEMANTIC_CLASSES), "semantic code")
        row_of_cluster, leaders = _group(clusters)
        pid = primary = None
        if self._has_classes:
            pid = _known(clusters[leaders, _PID], len(PARTICLE_CLASSES), "particle class")
        if self._has_primaries:
            primary = _primary_flags(datasets["cluster_extra"][entry], len(clusters))[leaders]
        return Event(
            coords=position.astype(np.int32),
            energy=points[:, 3].astype(np.float32),
            grid=_GRID,
            semantic=np.repeat(semantic, sizes),
            particle=np.repeat(row_of_cluster, sizes),
            particles=Particles(
                shape=semantic[leaders],
                pid=pid,
                interaction=clusters[leaders, _INTERACTION].astype(np.int32),
                primary=primary,
            ),
        )


def _extra_width(file: h5py.File) -> int:
    """The columns of `cluster_extra`, as the first event with any cluster shows them."""
    for clusters, extra in zip(file["cluster"], file["cluster_extra"], strict=True):
        if len(clusters) >= 6:
            return len(extra) // (len(clusters) // 6)
    return 0


def _primary_flags(extra: np.ndarray, clusters: int) -> np.ndarray:
    if not clusters:
        return np.zeros(0, bool)
    if len(extra) not in [clusters * width for width in _EXTRA_WIDTHS if width > _PRIMARY]:
        raise InputError(f"'cluster_extra' has {len(extra)} values for {clusters} clusters")
    return extra.reshape(clusters, -1)[:, _PRIMARY] == 1


def _table(name: str, row: np.ndarray, width: int) -> np.ndarray:
    if len(row) % width:
        raise InputError(f"'{name}' has {len(row)} values, which do not make rows of {width}")
    return row.reshape(-1, width)


def _known(codes: np.ndarray, count: int, what: str) -> np.ndarray:
    invalid = (codes < UNKNOWN) | (codes > _HIGHEST_CODE)
    if invalid.any():
        raise InputError(f"{codes[invalid][0]} is not a {what}")
    return np.where(codes < count, codes, UNKNOWN).astype(np.int8)


def _group(clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's particle row, and for each particle the cluster that holds its truth.

    That is the cluster whose fragment id is the group id, or else the largest.
    """
    group = clusters[:, _GROUP]
    ranked = np.lexsort((-clusters[:, _SIZE], clusters[:, _FRAGMENT] != group, group))
    ranked = ranked[group[ranked] >= 0]
    groups, first = np.unique(group[ranked], return_index=True)
    rows = np.where(group >= 0, np.searchsorted(groups, group), UNKNOWN)
    return rows.astype(np.int32), ranked[first]
