"""larcv3's HDF5 files. A product is a chain of tables, where each row slices the next table.

Versions differ in the order and width of the fields, so those are read by name.
"""

from collections.abc import Collection
from pathlib import Path

import h5py
import numpy as np

from lightning_uq.data.event import check_particle_count, check_voxel_count
from lightning_uq.data.readers.containers import open_hdf5
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.data.readers.larcv.product_file import (
    OPTIONAL_FIELDS,
    PARTICLE_FIELDS,
    POINT_FIELDS,
    ProductFile,
    Truth,
    Voxels,
)
from lightning_uq.data.readers.tables import Table
from lightning_uq.errors import InputError

_FIELDS = {
    "voxels": ("id", "value"),
    "image_meta": ("number_of_voxels",),
    "particles": PARTICLE_FIELDS,
}
# The tables and fields that a file may lack, under the name that each is opened as.
_OPTIONAL = {
    "frame": ("image_meta", ("origin", "image_sizes", "number_of_voxels")),
    **{name: ("particles", (name,)) for name in (*POINT_FIELDS, *OPTIONAL_FIELDS)},
}

_Products = dict[str, dict[str, Table]]


class Larcv3File(ProductFile):
    format = "larcv3"
    axis_order = "C"

    @staticmethod
    def recognises(file: h5py.File) -> bool:
        return all(isinstance(file.get(name), h5py.Group) for name in ("Data", "Events"))

    def _entries(self) -> dict[str, int]:
        with open_hdf5(self.path) as file:
            # A product behind a broken link is reported if it is chosen.
            return {
                name.removesuffix("_group"): len(group.get("extents", ())) if group else 0
                for name, group in file["Data"].items()
            }

    def event_ids(self) -> np.ndarray:
        with open_hdf5(self.path) as file:
            linked_files(file, ["Events/event_id"])
            ids, fields = file["Events"].get("event_id"), ("run", "subrun", "event")
            if ids is None or not set(fields) <= set(ids.dtype.names or ()):
                return np.zeros(0)
            return np.column_stack([ids[name].astype(np.int64) for name in fields])

    def linked_files(self, products: Collection[str]) -> list[Path]:
        with open_hdf5(self.path) as file:
            return linked_files(file, [f"Data/{product}_group" for product in products])

    def open(self, products: Collection[str]) -> _Products:
        data = open_hdf5(self.path)["Data"]
        return {product: _tables(data[f"{product}_group"]) for product in products}

    def voxels(self, handle: _Products, product: str, entry: int) -> Voxels:
        tables = handle[product]
        projection, stop = _span(tables["extents"], entry)
        is_sparse = product.startswith("sparse3d_")
        sizes = None if is_sparse else np.zeros(0, np.int64)
        if stop == projection:
            return Voxels(np.zeros(0, np.uint64), np.zeros(0, np.float32), (0, 0, 0), sizes)
        if stop > projection + 1:
            raise InputError(f"{product} has {stop - projection} projections, where 3D has one")
        x, y, z = tables["image_meta"].rows(projection, stop)["number_of_voxels"][0].tolist()
        if is_sparse:
            first, stop = _span(tables["voxel_extents"], projection)
        else:
            first, stop, sizes = _clusters(tables, product, projection)
        check_voxel_count(stop - first)
        voxels = tables["voxels"].rows(first, stop)
        return Voxels(voxels["id"], voxels["value"], (x, y, z), sizes)

    def frame(self, handle: _Products, product: str, entry: int) -> np.ndarray | None:
        if "frame" not in (tables := handle[product]):
            return None
        (meta,) = tables["frame"].rows(*_span(tables["extents"], entry))
        return np.stack([meta["origin"], meta["image_sizes"] / meta["number_of_voxels"]])

    def points(self, handle: _Products, product: str, entry: int) -> Truth:
        tables = handle[product]
        span = _span(tables["extents"], entry)
        check_particle_count(span[1] - span[0])
        steps = {name: tables[name].rows(*span)[name] for name in POINT_FIELDS if name in tables}
        return {name: np.column_stack([rows[a] for a in "xyzt"]) for name, rows in steps.items()}

    def truth(self, handle: _Products, product: str, entry: int) -> Truth:
        first, stop = _span(handle[product]["extents"], entry)
        check_particle_count(stop - first)
        tables = handle[product]
        rows = tables["particles"].rows(first, stop)
        present = {n: tables[n].rows(first, stop)[n] for n in OPTIONAL_FIELDS if n in tables}
        return {name: rows[name] for name in PARTICLE_FIELDS} | present


def _tables(group: h5py.Group) -> dict[str, Table]:
    tables = {
        name: Table(dataset, _FIELDS.get(name, ("first", "N")))
        for name, dataset in group.items()
        if name in _FIELDS or name.endswith("extents")
    }
    for key, (name, fields) in _OPTIONAL.items():
        if name in tables and set(fields) <= set(group[name].dtype.names):
            tables[key] = Table(group[name], fields)
    return tables


def _span(table: Table, row: int) -> tuple[int, int]:
    first, count = table.rows(row, row + 1)[0].tolist()
    return first, first + count


def _clusters(tables: dict[str, Table], product: str, row: int) -> tuple[int, int, np.ndarray]:
    """Return the start and stop rows of a projection's cluster voxels, and the cluster sizes."""
    first, stop = _span(tables["projection_extents"], row)
    # The last cluster need not be a particle.
    check_particle_count(stop - first - 1)
    extents = tables["cluster_extents"].rows(first, stop)
    sizes = extents["N"].astype(np.int64)
    starts = extents["first"][sizes > 0].astype(np.int64)
    if not len(starts):
        return 0, 0, sizes
    if not np.array_equal(np.diff(starts), sizes[sizes > 0][:-1]):
        raise InputError(f"the cluster sizes of {product} do not add up to their first rows")
    return int(starts[0]), int(starts[0] + sizes.sum()), sizes
