"""PILArNet-M: one flat, variable-length row per event, with points stored cluster by cluster."""

import h5py
import numpy as np

from lightning_uq.data.event import (
    MAX_COORDINATE,
    PARTICLE_CLASSES,
    UNKNOWN,
    Event,
    Particles,
    check_voxel_count,
)
from lightning_uq.data.readers.base import (
    EventFile,
    Notes,
    group_rows,
    known_codes,
    semantic_classes,
    whole_numbers,
)
from lightning_uq.data.readers.containers import open_hdf5
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.errors import InputError

_DATASETS = ("point", "cluster", "cluster_extra")
_GRID = (768, 768, 768)
_POINT_WIDTH = 8
# The data set's card says mm, but its values are cm: a 20 keV electron, whose range is 0.001 cm,
# has 0.00106, and only in cm does the box model give the electron counts beside it.
_PATH_CM = 7
_SIZE, _FRAGMENT, _GROUP, _INTERACTION, _SEMANTIC, _PID = range(6)
_EXTRA_WIDTHS = (5, 6, 9, 11)
_MASS_MEV, _MOMENTUM_GEV, _PRIMARY = 0, 1, 5


class PilarnetMFile(EventFile):
    format = "pilarnet_m"

    @staticmethod
    def recognises(file: h5py.File) -> bool:
        return "point" in file and "cluster" in file

    def _open(self) -> dict[str, h5py.Dataset]:
        file = open_hdf5(self.path)
        return {name: file[name] for name in _DATASETS if name in file}

    def _inspect(self) -> int:
        with open_hdf5(self.path) as whole:
            self.linked = linked_files(whole, _DATASETS)
        file = self._open()
        # A row's length can fit both widths, but only revision 1 lacks `cluster_extra`.
        self._has_classes = "cluster_extra" in file
        for name, rows in file.items():
            if not isinstance(rows, h5py.Dataset) or not h5py.check_vlen_dtype(rows.dtype):
                raise InputError(f"'{name}' must hold one variable-length row for each event")
        lengths = {name: len(rows) for name, rows in file.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"its datasets disagree on the number of events: {lengths}")
        self._has_primaries = self._has_classes and _extra_width(file) > _PRIMARY
        return lengths["point"]

    def _read(self, handle: dict[str, h5py.Dataset], entry: int, notes: Notes) -> Event:
        clusters = _table("cluster", handle["cluster"][entry], 6 if self._has_classes else 5)
        clusters = whole_numbers(clusters, "the values of 'cluster'")
        sizes = clusters[:, _SIZE]
        check_voxel_count(int(sizes.sum()))
        points = _table("point", handle["point"][entry], _POINT_WIDTH)
        if sizes.sum() != len(points) or (sizes < 0).any():
            raise InputError(
                f"the cluster sizes add up to {sizes.sum()}, but there are {len(points)} points"
            )
        position = whole_numbers(points[:, :3], "a voxel index", MAX_COORDINATE)
        semantic = semantic_classes(clusters[:, _SEMANTIC], "new")
        group = clusters[:, _GROUP]
        row_of_cluster, leaders = group_rows(group, clusters[:, _FRAGMENT] == group, sizes)
        pid = primary = kinetic_energy = None
        if self._has_classes:
            pid = known_codes(clusters[leaders, _PID], len(PARTICLE_CLASSES), "particle class")
            extra = handle["cluster_extra"][entry]
            kinetic_energy = _kinetic_energies(extra, len(clusters))[leaders]
        if self._has_primaries:
            primary = _primary_flags(extra, len(clusters))[leaders]
        return Event(
            coords=position.astype(np.int32),
            energy=points[:, 3].astype(np.float32),
            path_length=points[:, _PATH_CM].astype(np.float32),
            grid=_GRID,
            semantic=np.repeat(semantic, sizes),
            particle=np.repeat(row_of_cluster, sizes),
            particles=Particles(
                shape=semantic[leaders],
                pid=pid,
                interaction=clusters[leaders, _INTERACTION].astype(np.int32),
                primary=primary,
                kinetic_energy=kinetic_energy,
                particle_id=group[leaders],
            ),
        )


def _extra_width(file: dict[str, h5py.Dataset]) -> int:
    """Return the number of columns of `cluster_extra`, from the first event that has a cluster."""
    for clusters, extra in zip(file["cluster"], file["cluster_extra"], strict=True):
        if len(clusters) >= 6:
            return len(extra) // (len(clusters) // 6)
    return 0


def _kinetic_energies(extra: np.ndarray, clusters: int) -> np.ndarray:
    if not clusters or len(extra) not in [clusters * width for width in _EXTRA_WIDTHS]:
        return np.full(clusters, UNKNOWN, np.float32)
    table = extra.reshape(clusters, -1).astype(float)
    mass, momentum = table[:, _MASS_MEV], 1000 * table[:, _MOMENTUM_GEV]
    is_known = (mass >= 0) & (momentum >= 0) & np.isfinite(mass + momentum)
    return np.where(is_known, np.hypot(mass, momentum) - mass, UNKNOWN).astype(np.float32)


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
