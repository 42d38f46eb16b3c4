"""The readers of each file format. `open_files` chooses one from each file's content."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lightning_uq.data.readers.base import EventFile
from lightning_uq.data.readers.containers import container_of, open_hdf5, wrap_read_errors
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.data.readers.larcv.events import LarcvFile
from lightning_uq.data.readers.larcv.joining import join
from lightning_uq.data.readers.larcv.larcv2 import Larcv2File
from lightning_uq.data.readers.larcv.larcv3 import Larcv3File
from lightning_uq.data.readers.larcv.product_file import ProductFile
from lightning_uq.data.readers.npz import NpzFile
from lightning_uq.data.readers.pilarnet_m import PilarnetMFile
from lightning_uq.data.readers.products import Products
from lightning_uq.data.readers.store import StoreFile
from lightning_uq.errors import InputError
from lightning_uq.runtime.progress import progress

_READ = "PILArNet-M, larcv3 HDF5, larcv2 ROOT, an event store, or .npz with coords and energy"


def open_files(paths: Sequence[Path], products: Products | None = None) -> list[EventFile]:
    """Return a reader for each file, in order. larcv files of the same events share one."""
    products = products or Products()
    opened = [_open_file(path) for path in progress(paths, label="opening", unit="file")]
    groups = join([file for file in opened if isinstance(file, ProductFile)], products)
    files = [file for file in opened if isinstance(file, EventFile)]
    files += [LarcvFile(group, products) for group in groups]
    place = {path: number for number, path in enumerate(paths)}
    return sorted(files, key=lambda file: place[file.path])


def group_files(paths: Sequence[Path], products: Products) -> list[list[Path]]:
    """Return the paths in groups that `open_files` would join. A faulty file is left alone."""
    parts = []
    for path in progress(paths, label="opening", unit="file"):
        # The fault is reported when its group is opened.
        with suppress(InputError, OSError):
            if container_of(path) != "zip" and isinstance(file := _open_file(path), ProductFile):
                parts.append(file)
    groups = [sorted(file.path for file in group) for group in join(parts, products)]
    joined = {path for group in groups for path in group}
    return sorted(groups + [[path] for path in paths if path not in joined])


def _open_file(path: Path) -> EventFile | ProductFile:
    container = container_of(path)
    if container == "root":
        return Larcv2File(path)
    if container == "zip":
        return NpzFile(path)
    if container != "hdf5":
        raise InputError(f"{path} is in none of the formats that hold events: {_READ}")
    with open_hdf5(path) as file:
        for reader in (Larcv3File, StoreFile, PilarnetMFile):
            if reader.recognises(file):
                return reader(path)
        with wrap_read_errors(path):
            # A broken link hides what kind of file it is.
            linked_files(file, file)
        found = ", ".join(map(str, list(file)[:8])) or "nothing"
    raise InputError(f"{path} is HDF5, but holds no events. It holds: {found}. Give {_READ}.")
