"""The readers of each file format. `open_file` chooses one from a file's content."""

from pathlib import Path

from lightning_uq.data.readers.base import EventFile
from lightning_uq.data.readers.containers import container_of, open_hdf5
from lightning_uq.data.readers.larcv2 import Larcv2File
from lightning_uq.data.readers.larcv3 import Larcv3File
from lightning_uq.data.readers.npz import NpzFile
from lightning_uq.data.readers.pilarnet_m import PilarnetMFile
from lightning_uq.data.readers.products import Products
from lightning_uq.data.readers.store import StoreFile
from lightning_uq.errors import InputError

_READ = "PILArNet-M, larcv3 HDF5, larcv2 ROOT, an event store, or .npz with coords and energy"


def open_file(path: Path, products: Products | None = None) -> EventFile:
    container = container_of(path)
    if container == "root":
        return Larcv2File(path, products or Products())
    if container == "zip":
        return NpzFile(path)
    if container != "hdf5":
        raise InputError(f"{path} is in none of the formats that hold events: {_READ}")
    with open_hdf5(path) as file:
        if Larcv3File.recognises(file):
            return Larcv3File(path, products or Products())
        for reader in (StoreFile, PilarnetMFile):
            if reader.recognises(file):
                return reader(path)
        found = ", ".join(map(str, list(file)[:8])) or "nothing"
    raise InputError(f"{path} is HDF5, but holds no events. It holds: {found}. Give {_READ}.")
