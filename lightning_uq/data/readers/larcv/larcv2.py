"""larcv2's ROOT files, through uproot. Product P is the tree `P_tree`, one entry an event."""

from bisect import bisect_right
from collections.abc import Collection
from typing import Any

import numpy as np

from lightning_uq.data.event import MAX_VOXELS, check_particle_count, check_voxel_count
from lightning_uq.data.readers.larcv.cluster_bytes import decode_clusters
from lightning_uq.data.readers.larcv.product_file import (
    NEWER_FIELDS,
    OPTIONAL_FIELDS,
    PARTICLE_FIELDS,
    POINT_FIELDS,
    ProductFile,
    Truth,
    Voxels,
)
from lightning_uq.errors import InputError

_CLUSTER_LEAF = "_voxel_vv._voxel_v"
# Room for the largest event allowed, beside the others of its basket.
_MAX_BASKET_BYTES = 12 * MAX_VOXELS + 2**27


class _Leaf:
    """Reads the entries of one leaf. ROOT compresses them in baskets, so the last one is cached."""

    def __init__(self, branch: Any, interpretation: Any) -> None:
        self._branch, self._interpretation = branch, interpretation
        self._offsets = branch.entry_offsets
        self._first, self._entries = 0, np.zeros(0)

    def __getitem__(self, entry: int) -> Any:
        if not 0 <= entry - self._first < len(self._entries):
            basket = bisect_right(self._offsets, entry) - 1
            if (size := self._branch.basket_uncompressed_bytes(basket)) > _MAX_BASKET_BYTES:
                raise InputError(
                    f"{self._branch.name} unpacks to {size:,} bytes here, which is past the "
                    f"limit of {MAX_VOXELS:,} voxels an event"
                )
            first, stop = self._offsets[basket : basket + 2]
            self._entries = self._branch.array(
                self._interpretation, first, stop, library="np", array_cache=None
            )
            self._first = first
        return self._entries[entry - self._first]


class _Root:
    def __init__(self, path: Any) -> None:
        # Imported here, since it takes a third of a second and most data is not ROOT.
        import uproot

        self._bytes = uproot.AsJagged(uproot.AsDtype("u1"))
        self._leaves: dict[tuple[str, str], _Leaf | None] = {}
        # Given a name, uproot would read parts of it as a URL or as an object's path.
        self._stream = path.open("rb")
        self.file = uproot.open(self._stream, array_cache=None)

    def __del__(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()

    def has(self, product: str, name: str) -> bool:
        if (product, name) not in self._leaves:
            branch = self.file[f"{product}_tree"].get(name)
            interpretation = self._bytes if name == _CLUSTER_LEAF else None
            self._leaves[product, name] = None if branch is None else _Leaf(branch, interpretation)
        return self._leaves[product, name] is not None

    def read(self, product: str, name: str, entry: int) -> Any:
        self.has(product, name)
        if (leaf := self._leaves[product, name]) is None:
            raise InputError(f"{product} has no leaf {name}, so it is not as larcv2 writes it")
        return leaf[entry]


class Larcv2File(ProductFile):
    format = "larcv2"
    axis_order = "F"

    def open(self, products: Collection[str]) -> _Root:
        return _Root(self.path)

    def _entries(self) -> dict[str, int]:
        root = _Root(self.path)
        if (end := root.file.file.fEND) > (size := self.path.stat().st_size):
            raise InputError(f"it is truncated, at {size:,} of {end:,} bytes. Fetch it again.")
        trees = root.file.keys(recursive=False, cycle=False, filter_classname="TTree")
        return {name.removesuffix("_tree"): root.file[name].num_entries for name in trees}

    def event_ids(self) -> np.ndarray:
        root, leaves = _Root(self.path), ("_run", "_subrun", "_event")
        for product in sorted(self.entries):
            if all(root.has(product, leaf) for leaf in leaves):
                tree = root.file[f"{product}_tree"]
                return np.column_stack([tree[n].array(library="np").astype("i8") for n in leaves])
        return np.zeros(0)

    def voxels(self, handle: _Root, product: str, entry: int) -> Voxels:
        x, y, z = (int(handle.read(product, f"_meta._{axis}num", entry)) for axis in "xyz")
        if product.startswith("sparse3d_"):
            ids, values = (handle.read(product, f"_voxel_v._{n}", entry) for n in ("id", "value"))
            check_voxel_count(len(ids))
            if len(ids) != len(values):
                raise InputError(f"{product} has {len(ids)} voxel ids, but {len(values)} values")
            return Voxels(ids, values, (x, y, z))
        ids, values, sizes = decode_clusters(handle.read(product, _CLUSTER_LEAF, entry).tobytes())
        if len(sizes) != (listed := len(handle.read(product, "_voxel_vv._id", entry))):
            raise InputError(f"{product} lists {listed} clusters, but holds {len(sizes)}")
        return Voxels(ids, values, (x, y, z), sizes)

    def frame(self, handle: _Root, product: str, entry: int) -> np.ndarray | None:
        leaves = [*(f"_meta._p1.{a}" for a in "xyz"), *(f"_meta._{a}len" for a in "xyz")]
        if not all(handle.has(product, leaf) for leaf in leaves):
            return None
        return np.reshape([handle.read(product, leaf, entry) for leaf in leaves], (2, 3))

    def points(self, handle: _Root, product: str, entry: int) -> Truth:
        return {
            name: np.column_stack(
                [handle.read(product, f"_part_v._{name}._{axis}", entry) for axis in "xyzt"]
            )
            for name in POINT_FIELDS
            if handle.has(product, f"_part_v._{name}._x")
        }

    def truth(self, handle: _Root, product: str, entry: int) -> Truth:
        names = (*NEWER_FIELDS, *OPTIONAL_FIELDS)
        present = [name for name in names if handle.has(product, f"_part_v._{name}")]
        truth = {
            name: handle.read(product, f"_part_v._{name}", entry)
            for name in (*PARTICLE_FIELDS, *present)
        }
        check_particle_count(len(truth["pdg"]))
        return truth
