"""larcv3's HDF5 files. A product is a chain of tables, where each row slices the next table.

Versions differ in the order and width of the fields, so those are read by name.
"""

import h5py
import numpy as np

from lightning_uq.data.event import check_particle_count, check_voxel_count
from lightning_uq.data.readers.containers import open_hdf5
from lightning_uq.data.readers.larcv import PARTICLE_FIELDS, LarcvFile, Truth, Voxels
from lightning_uq.data.readers.tables import Table
from lightning_uq.errors import InputError

_FIELDS = {
    "voxels": ("id", "value"),
    "image_meta": ("number_of_voxels",),
    "particles": PARTICLE_FIELDS,
}

_Products = dict[str, dict[str, Table]]


class Larcv3File(LarcvFile):
    format = "larcv3"
    axis_order = "C"

    @staticmethod
    def recognises(file: h5py.File) -> bool:
        return all(isinstance(file.get(name), h5py.Group) for name in ("Data", "Events"))

    def _entries(self) -> dict[str, int]:
        with open_hdf5(self.path) as file:
            return {
                name.removesuffix("_group"): len(group.get("extents", ()))
                for name, group in file["Data"].items()
            }

    def _open(self) -> _Products:
        data = open_hdf5(self.path)["Data"]
        return {
            product: {
                name: Table(dataset, _FIELDS.get(name, ("first", "N")))
                for name, dataset in data[f"{product}_group"].items()
                if name in _FIELDS or name.endswith("extents")
            }
            for role, product in self.choices.items()
            if role != "semantic_scheme"
        }

    def _voxels(self, handle: _Products, product: str, entry: int) -> Voxels:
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

    def _truth(self, handle: _Products, product: str, entry: int) -> Truth:
        first, stop = _span(handle[product]["extents"], entry)
        check_particle_count(stop - first)
        rows = handle[product]["particles"].rows(first, stop)
        return {name: rows[name] for name in PARTICLE_FIELDS}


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
