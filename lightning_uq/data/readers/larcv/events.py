"""Builds events from larcv's products, which may lie in several files."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.event import (
    EVENT_IDS,
    MAX_COORDINATE,
    MAX_ENERGY,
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
from lightning_uq.data.readers.containers import wrap_read_errors
from lightning_uq.data.readers.larcv.end_points import (
    NEITHER,
    UNITS,
    Steps,
    are_set,
    end_points,
    find_unit,
)
from lightning_uq.data.readers.larcv.product_file import POINT_FIELDS, ProductFile, Truth, Voxels
from lightning_uq.data.readers.products import Products, choose_products
from lightning_uq.errors import InputError

_UNSET_IDS = (2**16 - 1, 2**32 - 1)
_UNSET_TRACK = 2**32 - 1
_PI_ZERO = 111
_MASS_MEV = {
    22: 0,
    11: 0.511,
    13: 105.658,
    211: 139.570,
    321: 493.677,
    2212: 938.272,
    2112: 939.565,
}
# Its energies are in GeV, and those of the other products in MeV.
_GENERATOR_PRODUCT = "particle_mctruth"
_STRAY_POINTS = "start points were not read, as they lie far from their voxels in any unit"
# How many of a file's first entries may be read to find the unit of its points.
_SAMPLED_ENTRIES = 50
# With less of a product's voxels in the image than this, its file is of other events.
_MIN_OVERLAP = 0.1

_Handles = dict[ProductFile, Any]


@dataclass(frozen=True)
class _Hits:
    """The voxels of all clusters, with a row for each pair of a cluster and a voxel."""

    ids: np.ndarray
    cluster: np.ndarray
    deposit: np.ndarray
    clusters: int


class LarcvFile(EventFile):
    """The events of one larcv file, or of several that hold different products of them."""

    def __init__(self, parts: Sequence[ProductFile], products: Products) -> None:
        homes = {name: part for part in reversed(parts) for name in part.entries}
        with wrap_read_errors(parts[0].path):
            chosen = choose_products(homes, products)
        roles = [role for role in ("energy", "clusters", "semantic", "particles") if role in chosen]
        self._homes: dict[str, ProductFile] = {role: homes[chosen[role]] for role in roles}
        self._chosen, self._image_role = chosen, roles[0]
        self._main = self._homes[self._image_role]
        self.format = self._main.format
        super().__init__(self._main.path)

    def _inspect(self) -> int:
        self.choices, others = self._chosen, []
        for part, products in self._products().items():
            with wrap_read_errors(part.path):
                others += [part.path, *part.linked_files(products)]
        self.linked = list(dict.fromkeys(others))[1:]
        chosen = {self.choices[role]: part for role, part in self._homes.items()}
        lengths = {name: part.entries[name] for name, part in chosen.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"its products disagree on the number of events: {lengths}")
        return max(lengths.values())

    def _products(self) -> dict[ProductFile, list[str]]:
        products: dict[ProductFile, list[str]] = {}
        for role, part in self._homes.items():
            products.setdefault(part, []).append(self.choices[role])
        return products

    def _open(self) -> _Handles:
        return {part: part.open(products) for part, products in self._products().items()}

    def _get(self, handles: _Handles, method: str, role: str, entry: int) -> Any:
        """Call a `ProductFile` method on the role's product, in whichever file holds it."""
        part = self._homes[role]
        with wrap_read_errors(part.path, entry):
            return getattr(part, method)(handles[part], self.choices[role], entry)

    def _read(self, handle: _Handles, entry: int, notes: Notes) -> Event:
        image, found = self._images(handle, entry)
        semantic = particle = particles = truth = hits = None
        if "semantic" in found:
            semantic = _semantic(image, found["semantic"], self.choices["semantic_scheme"], notes)
        if "particles" in self.choices:
            truth = self._get(handle, "truth", "particles", entry)
            if self.choices["particles"] == _GENERATOR_PRODUCT:
                truth.pop("energy_init", None)
        if "clusters" in found:
            hits = _cluster_hits(found["clusters"], truth, notes)
        if truth is not None:
            shape = _shapes(image, semantic, hits, truth)
            row_of_cluster, particles = _particles(hits, truth, shape)
            if hits is not None:
                owner = _owners(image, semantic, hits, shape, notes)
                particle = np.append(row_of_cluster, np.int32(UNKNOWN))[owner]
                if (unit := self._point_unit) == NEITHER:
                    notes[_STRAY_POINTS] += len(particles)
                elif unit:
                    steps = self._steps(handle, entry, image, hits)
                    points: Any = end_points(steps, unit, row_of_cluster, shape, notes)
                    particles = replace(particles, **points)
        elif hits is not None:
            particle = _owners(image, None, hits, np.zeros(hits.clusters), notes)
        return Event(
            coords=self._coords(image.ids, image.grid),
            energy=image.values.astype(np.float32),
            grid=image.grid,
            semantic=semantic,
            particle=particle,
            particles=particles,
            **self._ids_of(entry),
        )

    def _ids_of(self, entry: int) -> dict[str, Any]:
        if len(self._event_ids) != len(self):
            return {}
        numbers = zip(EVENT_IDS, self._event_ids[entry].tolist(), strict=True)
        # The value for unset has all its bits set.
        return {name: number for name, number in numbers if number != UNKNOWN}

    @cached_property
    def _event_ids(self) -> np.ndarray:
        return self._main.event_ids()

    def _images(self, handle: _Handles, entry: int) -> tuple[Voxels, dict[str, Voxels]]:
        """Return the image of energies, and each product of voxels by its role."""
        roles = [role for role in self._homes if role != "particles"]
        found = {role: self._get(handle, "voxels", role, entry) for role in roles}
        image = found["energy"] if "energy" in found else _summed(found["clusters"])
        for role, voxels in found.items():
            _check_grid(self.choices[role], voxels, image)
            if self._homes[role] is not self._main:
                _check_same_event(self._homes[role].path, voxels, image)
        return image, found

    def _coords(self, ids: np.ndarray, grid: tuple[int, int, int]) -> np.ndarray:
        coords = np.zeros((len(ids), 3), np.int32)
        if len(coords):
            coords.T[:] = np.unravel_index(ids.astype(np.intp), grid, self._main.axis_order)
        return coords

    @property
    def has_larcv_points(self) -> bool:
        return self._point_unit in UNITS

    @cached_property
    def _point_unit(self) -> str | None:
        """One unit serves the whole file, so that all its events have the same labels."""
        if not self._homes.keys() >= {"clusters", "particles"}:
            return None
        return find_unit(self._first_steps())

    def _first_steps(self) -> Iterator[Steps]:
        with wrap_read_errors(self.path):
            handle = self._open()
        for entry in range(min(len(self), _SAMPLED_ENTRIES)):
            # A faulty entry is reported when it is read.
            with suppress(InputError), wrap_read_errors(self.path, entry):
                first = self._get(handle, "points", "particles", entry).get("first_step")
                if first is None or not are_set(first).any():
                    continue
                image, found = self._images(handle, entry)
                truth = self._get(handle, "truth", "particles", entry)
                hits = _cluster_hits(found["clusters"], truth, Counter())
                yield self._steps(handle, entry, image, hits)

    def _steps(self, handle: _Handles, entry: int, image: Voxels, hits: _Hits) -> Steps:
        points = self._get(handle, "points", "particles", entry)
        first, last = (points.get(name, np.zeros((hits.clusters, 4))) for name in POINT_FIELDS)
        frame = self._get(handle, "frame", self._image_role, entry) if len(image.ids) else None
        is_lit = np.isin(hits.ids, image.ids)
        coords = self._coords(hits.ids[is_lit], image.grid)
        return Steps(first, last, frame, coords, hits.cluster[is_lit])


def _check_same_event(path: Path, voxels: Voxels, image: Voxels) -> None:
    if len(voxels.ids) and len(image.ids):
        shared = len(np.intersect1d(voxels.ids, image.ids))
        if shared < _MIN_OVERLAP * min(len(np.unique(voxels.ids)), len(image.ids)):
            raise InputError(
                f"{path} has the same event numbers, and so is joined to it, but its voxels are "
                "of another event. Leave it out, or give the file that belongs."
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


def _particles(hits: _Hits | None, truth: Truth, shape: np.ndarray) -> tuple[np.ndarray, Particles]:
    """Return each cluster's row in the table of particles, and that table."""
    count = len(truth["pdg"])
    group = own = np.arange(count)
    if "group_id" in truth:
        group = _ids(truth["group_id"])
        # A cluster without a group is a particle of its own, under an id that no group has.
        spare = np.where(np.isin(own, group), own + group.max(initial=0) + 1, own)
        group = np.where(group >= 0, group, spare)
    sizes = np.zeros(count, int) if hits is None else np.bincount(hits.cluster, minlength=count)
    row_of_cluster, leaders = group_rows(group, group == own, sizes)
    interaction = None
    if "interaction_id" in truth:
        interaction = _ids(truth["interaction_id"])[leaders].astype(np.int32)
    return row_of_cluster, Particles(
        shape=shape[leaders],
        pid=classes_of_pdg(truth["pdg"][leaders]),
        pdg=truth["pdg"][leaders].astype(np.int32),
        primary=_primaries(truth)[leaders],
        interaction=interaction,
        kinetic_energy=_kinetic_energies(truth)[leaders] if "energy_init" in truth else None,
        particle_id=_particle_ids(truth)[leaders],
    )


def _particle_ids(truth: Truth) -> np.ndarray:
    """Return each cluster's stored id, or its row if the ids are unset or not distinct."""
    rows = np.arange(len(truth["pdg"]))
    ids = _ids(truth.get("id", rows))
    return ids if (ids >= 0).all() and len(np.unique(ids)) == len(ids) else rows


def _kinetic_energies(truth: Truth) -> np.ndarray:
    """Subtract the rest mass from `energy_init`. It is −1 if either is unknown."""
    mass = np.array([_MASS_MEV.get(abs(code), np.nan) for code in truth["pdg"].tolist()])
    energy = truth["energy_init"] - mass
    return np.where((energy > 0) & (energy <= MAX_ENERGY), energy, UNKNOWN).astype(np.float32)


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
