"""File formats, told apart by their content."""

from pathlib import Path

from lightning_uq.data.readers.hdf5 import EventFile, open_hdf5
from lightning_uq.data.readers.pilarnet_m import PilarnetMFile
from lightning_uq.data.readers.store import StoreFile
from lightning_uq.errors import InputError

_READERS = (StoreFile, PilarnetMFile)


def open_file(path: Path) -> EventFile:
    with open_hdf5(path) as file:
        for reader in _READERS:
            if reader.recognises(file):
                return reader(path)
        found = ", ".join(list(file)[:8]) or "nothing"
    raise InputError(
        f"{path} is neither an event store nor a PILArNet-M file (which has the datasets "
        f"'point' and 'cluster'). It holds: {found}."
    )
