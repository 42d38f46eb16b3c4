"""Builds an event from larcv's products. The larcv2 and larcv3 readers share this."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event import (
    MAX_COORDINATE,
    SEMANTIC_CLASSES,
    UNKNOWN,
    Event,
    Particles,
    check_energies,
    classes_of_pdg,
    majority_class,
)
from lightning_uq.data.readers.base import (
    EventFile,
    Notes,
    group_rows,
    semantic_classes,
    whole_numbers,
)
from lightning_uq.data.readers.products import Products, choose_products
from lightning_uq.errors import InputError

PARTICLE_FIELDS = ("pdg", "shape", "trackid", "parent_trackid", "parent_pdg", "ancestor_trackid")
NEWER_FIELDS = ("group_id", "interaction_id")

_UNSET_IDS = (2**16 - 1, 2**32 - 1)
_UNSET_TRACK = 2**32 - 1
_PI_ZERO = 111

Truth = dict[str, np.ndarray]


@dataclass(frozen=True)
class Voxels:
    """One event of a sparse3d product, or with `sizes` of a cluster3d one, cluster by cluster."""

    ids: np.ndarray
    values: np.ndarray
    grid: tuple[int, int, int]
    sizes: np.ndarray | None = None


@dataclass(frozen=True)
class _Hits:
    """The voxels of all clusters, with a row for each pair of a cluster and a voxel."""

    ids: np.ndarray
    cluster: np.ndarray
    deposit: np.ndarray
    clusters: int


class LarcvFile(EventFile):
    # `F` where x is the fastest axis of a voxel id, and `C` where z is.
    axis_order: Any

    def __init__(self, path: Path, products: Products) -> None:
        self._products = products
        super().__init__(path)

    @abstractmethod
    def _entries(self) -> dict[str, int]:
        """Return the number of events of every product, by its name."""

    @abstractmethod
    def _voxels(self, handle: Any, product: str, entry: int) -> Voxels: ...

    @abstractmethod
    def _truth(self, handle: Any, product: str, entry: int) -> Truth:
        """Read the `PARTICLE_FIELDS`, and those of `NEWER_FIELDS` that the product has."""

    def _inspect(self) -> int:
        entries = self._entries()
        self.choices = choose_products(entries, self._products)
        lengths = {name: entries[name] for name in self.choices.values() if name in entries}
        if len(set(lengths.values())) > 1:
            raise InputError(f"its products disagree on the number of events: {lengths}")
        return max(lengths.values())

    def _read(self, handle: Any, entry: int, notes: Notes) -> Event:
        found = {
            role: self._voxels(handle, self.choices[role], entry)
            for role in ("energy", "semantic", "clusters")
            if role in self.choices
        }
        image = found["energy"] if "energy" in found else _summed(found["clusters"])
        for role, voxels in found.items():
            _check_grid(self.choices[role], voxels, image)
        semantic = particle = particles = truth = hits = None
        if "semantic" in found:
            semantic = _semantic(image, found["semantic"], self.choices["semantic_scheme"], notes)
        if "particles" in self.choices:
            truth = self._truth(handle, self.choices["particles"], entry)
        if "clusters" in found:
            hits = _cluster_hits(found["clusters"], truth, notes)
        if truth is not None:
            particle, particles = _particles(image, semantic, hits, truth, notes)
        elif hits is not None:
            particle = _owners(image, None, hits, np.zeros(hits.clusters), notes)
        coords = np.zeros((len(image.ids), 3), np.int32)
        if len(coords):
            coords.T[:] = np.unravel_index(image.ids.astype(np.intp), image.grid, self.axis_order)
        return Event(
            coords=coords,
            energy=image.values.astype(np.float32),
            grid=image.grid,
            semantic=semantic,
            particle=particle,
            particles=particles,
        )


def _summed(clusters: Voxels) -> Voxels:
    check_energies(clusters.values)
    ids, voxel = np.unique(clusters.ids, return_inverse=True)
    return Voxels(ids, np.bincount(voxel, clusters.values), clusters.grid)


def _check_grid(product: str, voxels: Voxels, image: Voxels) -> None:
    if not len(voxels.ids):
        return
    if max(voxels.grid) > MAX_COORDINATE + 1:
        raise InputError(f"the grid {voxels.grid} is past the limit of {MAX_COORDINATE + 1:,}")
    if int(voxels.ids.max()) >= math.prod(voxels.grid):
        raise InputError(f"{product} has the voxel id {voxels.ids.max()}, outside {voxels.grid}")
    if len(image.ids) and voxels.grid != image.grid:
        raise InputError(f"{product} has the grid {voxels.grid}, but the image has {image.grid}")


def _look_up(ids: np.ndarray, among: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each of `ids`, the value at its first match in `among`, or −1."""
    keys, first = np.unique(among, return_index=True)
    place = np.where(np.isin(ids, keys), np.searchsorted(keys, ids), len(keys))
    return np.append(values[first], values.dtype.type(UNKNOWN))[place]


def _semantic(image: Voxels, labels: Voxels, scheme: str, notes: Notes) -> np.ndarray:
    codes = semantic_classes(labels.values, scheme)
    if np.array_equal(labels.ids, image.ids):
        return codes
    stray = int(np.count_nonzero(~np.isin(labels.ids, image.ids)))
    notes["semantic labels were left out, as the image lacks their voxels"] += stray
    return _look_up(image.ids, labels.ids, codes)


def _cluster_hits(clusters: Voxels, truth: Truth | None, notes: Notes) -> _Hits:
    if clusters.sizes is None:
        # A sparse product names each voxel's particle, and any other value stands for none.
        is_set = np.abs(clusters.values) < _UNSET_IDS[0]
        cluster = whole_numbers(np.where(is_set, clusters.values, UNKNOWN), "a group id")
        count, deposit = int(cluster.max(initial=UNKNOWN)) + 1, np.zeros(len(cluster))
    else:
        count, deposit = len(clusters.sizes), clusters.values
        cluster = np.repeat(np.arange(count), clusters.sizes)
    if truth is not None:
        rows = len(truth["pdg"])
        # One extra cluster holds the voxels of no particle.
        if clusters.sizes is not None and count not in (rows, rows + 1):
            raise InputError(
                f"{count} clusters do not match {rows} particles. Name the products that belong "
                "together, or leave one out, as with data.products.particles=off."
            )
        stray = int(np.count_nonzero(cluster > rows))
        notes["voxels have no particle, as their group id is past the particle table"] += stray
        count = rows
    kept = (cluster >= 0) & (cluster < count)
    return _Hits(clusters.ids[kept], cluster[kept], deposit[kept], count)


def _owners(
    image: Voxels, semantic: np.ndarray | None, hits: _Hits, shape: np.ndarray, notes: Notes
) -> np.ndarray:
    """Return each voxel's cluster. Of several, prefer the voxel's own class, then most energy."""
    other_class = np.zeros(len(hits.ids), bool)
    if semantic is not None:
        other_class = _look_up(hits.ids, image.ids, semantic) != shape[hits.cluster]
    order = np.lexsort((-hits.deposit, other_class))
    ids, owners = hits.ids[order], hits.cluster[order].astype(np.int32)
    winner, is_lit = _look_up(ids, ids, owners), np.isin(ids, image.ids)
    shared = len(np.unique(ids[is_lit & (winner != owners)]))
    notes["voxels are in several clusters, and were given to one"] += shared
    notes["cluster voxels were left out, as the image lacks them"] += int((~is_lit).sum())
    return _look_up(image.ids, ids, owners)


def _particles(
    image: Voxels, semantic: np.ndarray | None, hits: _Hits | None, truth: Truth, notes: Notes
) -> tuple[np.ndarray | None, Particles]:
    count = len(truth["pdg"])
    group = own = np.arange(count)
    shape = _shapes(image, semantic, hits, truth)
    if "group_id" in truth:
        group = _ids(truth["group_id"])
        # A cluster without a group is a particle of its own, under an id that no group has.
        spare = np.where(np.isin(own, group), own + group.max(initial=0) + 1, own)
        group = np.where(group >= 0, group, spare)
    sizes = np.zeros(count, int) if hits is None else np.bincount(hits.cluster, minlength=count)
    row_of_cluster, leaders = group_rows(group, group == own, sizes)
    particle = interaction = None
    if hits is not None:
        owner = _owners(image, semantic, hits, shape, notes)
        particle = np.append(row_of_cluster, np.int32(UNKNOWN))[owner]
    if "interaction_id" in truth:
        interaction = _ids(truth["interaction_id"])[leaders].astype(np.int32)
    return particle, Particles(
        shape=shape[leaders],
        pid=classes_of_pdg(truth["pdg"][leaders]),
        pdg=truth["pdg"][leaders].astype(np.int32),
        primary=_primaries(truth)[leaders],
        interaction=interaction,
    )


def _shapes(
    image: Voxels, semantic: np.ndarray | None, hits: _Hits | None, truth: Truth
) -> np.ndarray:
    """Return each cluster's semantic class.

    Older files know only shower, track and unknown, and their 2 is not a Michel electron. There
    the voxels' own labels come first.
    """
    stored, is_newer = truth["shape"], "group_id" in truth
    is_known = np.isin(stored, range(len(SEMANTIC_CLASSES))) & (is_newer | (stored != 2))
    shape = np.where(is_known, stored, UNKNOWN).astype(np.int8)
    if semantic is None or hits is None:
        return shape
    seen = majority_class(hits.cluster, _look_up(hits.ids, image.ids, semantic), len(shape))
    return np.where((seen < 0) | (is_known & is_newer), shape, seen)


def _primaries(truth: Truth) -> np.ndarray:
    track, parent = truth["trackid"], truth["parent_trackid"]
    has_parent = parent != _UNSET_TRACK
    from_pi_zero = (truth["parent_pdg"] == _PI_ZERO) & (parent == truth["ancestor_trackid"])
    is_alone = ~has_parent & (len(track) == 1)
    return (has_parent & ((track == parent) | from_pi_zero)) | is_alone


def _ids(stored: np.ndarray) -> np.ndarray:
    """Return group or interaction ids, with −1 for each value that larcv has used for unset."""
    is_unset = np.isin(stored, _UNSET_IDS) | (stored.astype(np.uint64) >= 2**31)
    return np.where(is_unset, UNKNOWN, stored.astype(np.int64))
