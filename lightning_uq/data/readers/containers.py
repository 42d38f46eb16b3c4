"""Detects a file's container format, and gives clear errors for wrong or damaged files."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import h5py
import hdf5plugin  # noqa: F401 (importing it registers zstd, blosc and other filters)
import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.runtime.files.hdf5 import open_for_reading

_HDF5, _ROOT = b"\x89HDF", b"root\0"
_CONTAINERS = {_HDF5: "hdf5", _ROOT: "root", b"PK": "zip"}
_MISTAKES = {
    b"version https://git-lfs": "a Git LFS pointer, and not the data. Run `git lfs pull`",
    b"<": "a web page (HTML), and not the data. The download failed, so fetch it again",
    b"PAR1": "Parquet, which is not read. Download the HDF5 files instead",
    b"\x93NUMPY": "one NumPy array. Save named arrays with numpy.savez instead",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
}
_CUT_SHORT = "It is damaged, or its download was cut short."
_NO_FILTER = re.compile(r"read data .*(can't open directory|can't find plugin|not registered)")
_UNKNOWN_FILTER = (
    "It is compressed with an HDF5 filter that neither h5py nor hdf5plugin has. Name that "
    "filter's folder in HDF5_PLUGIN_PATH, or write the file again with gzip."
)
_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".npy", ".npz", ".root", ".parquet", ".xlsx")

_log = logging.getLogger(__name__)


def is_hdf5_or_root(path: Path) -> bool:
    return path.is_file() and _head(path).startswith((_HDF5, _ROOT))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def container_of(path: Path) -> str | None:
    """Return `hdf5`, `root`, `zip`, or None for any other format. A failed download raises."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    head = _head(path)
    if not head:
        raise InputError(f"{path} is empty. If it was downloaded, fetch it again.")
    for magic, container in _CONTAINERS.items():
        if head.startswith(magic):
            return container
    # HDF5 may begin with a block of any content.
    if h5py.is_hdf5(path):
        return "hdf5"
    for magic, mistake in _MISTAKES.items():
        if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(magic):
            raise InputError(f"{path} is {mistake}.")
    return None


class _NamedError(InputError):
    """An InputError whose message already names its file."""


@contextmanager
def add_file_to_errors(path: Path, entry: int | None = None) -> Iterator[None]:
    """Put the file and entry in front of the message of an InputError raised in the block."""
    try:
        yield
    except _NamedError:
        raise
    except InputError as error:
        raise _NamedError(f"{_place(path, entry)}: {error}") from error


@contextmanager
def wrap_read_errors(path: Path, entry: int | None = None) -> Iterator[None]:
    """Turn any error into an InputError that names the file. Decoders raise every kind."""
    try:
        with add_file_to_errors(path, entry):
            yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        advice = _UNKNOWN_FILTER if _NO_FILTER.search(cause) else _CUT_SHORT
        raise _NamedError(f"{_place(path, entry)} cannot be read: {cause}. {advice}") from error


def _place(path: Path, entry: int | None) -> str:
    return str(path) if entry is None else f"{path}, entry {entry}"


def open_hdf5(path: Path) -> h5py.File:
    with wrap_read_errors(path):
        return open_for_reading(path)


def npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read a `.npy` header, and return the shape, whether it is in Fortran order, and the dtype."""
    npy = np.lib.format
    is_first = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(member)


def warn_if_misnamed(output: Path) -> None:
    if output.suffix.lower() in _OTHER_FORMATS:
        _log.warning(f"{output} will be an HDF5 file, in spite of its name. Better end it in .h5.")


def check_replaceable(output: Path, inputs: Sequence[Path], attribute: str, value: str) -> None:
    """Refuse to write over anything but an earlier output, known by one of its attributes."""
    warn_if_misnamed(output)
    if not output.exists():
        return
    if output.is_dir():
        raise InputError(f"the output {output} is a folder. Name a file.")
    if any(output.samefile(path) for path in inputs):
        raise InputError(f"the output {output} is also an input. Choose another output.")
    if h5py.is_hdf5(output):
        with open_hdf5(output) as file:
            if str(file.attrs.get(attribute)) == value:
                return
    raise InputError(f"{output} exists already. Remove it, or choose another output.")
