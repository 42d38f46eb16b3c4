"""Finds the other files that an HDF5 file's data lies in, and checks that they are whole.

HDF5 reaches them through external links, virtual datasets and external storage. Where a virtual
dataset's source is missing, or external storage is short, it gives zeros and no error.
"""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5s

from lightning_uq.errors import InputError
from lightning_uq.runtime.files.hdf5 import open_for_reading

# HDF5's own limit.
_MAX_LINKS = 16
_CURE = "Put it back, or write the file again with its data inside."


def linked_files(file: h5py.File, names: Iterable[str]) -> list[Path]:
    """Return the other files that the named datasets and groups are read from, in a fixed order.

    A name that the file lacks is skipped.

    Raises:
        InputError: If any of their data is missing.
    """
    with ExitStack() as stack:
        walk = _Walk(file, stack)
        for name in names:
            walk.visit(walk.follow(file, name))
        return list(walk.paths.values())[1:]


def check_written(dataset: h5py.Dataset) -> None:
    """Refuse a dataset with parts that were never written, unless it has a fill value for them."""
    is_filled = dataset.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if dataset.is_virtual or dataset.external or is_filled or not dataset.size:
        return
    if dataset.chunks:
        counts = (-(-n // chunk) for n, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        is_whole = dataset.id.get_num_chunks() == math.prod(counts)
    else:
        is_whole = dataset.id.get_storage_size() > 0
    if not is_whole:
        raise InputError(
            f"parts of '{dataset.name}' were never written, and would be read as zeros. The job "
            "that wrote the file may have been killed. Write it again."
        )


def check_datasets(file: h5py.File) -> None:
    """Check all that the file can reach, for a reader that does not say which names it reads."""
    with ExitStack() as stack:
        _Walk(file, stack, skip_broken_links=True).visit(file)


class _Walk:
    """Files stay open until the end, as they do in a read, so that a limit on those shows here."""

    def __init__(self, file: h5py.File, stack: ExitStack, skip_broken_links: bool = False) -> None:
        path = Path(file.filename)
        self.paths = {path.resolve(): path}
        self._files = {path.resolve(): file}
        self._stack, self._skip_broken_links = stack, skip_broken_links
        self._seen: set[Any] = set()

    def follow(self, item: Any, name: str, links: int = 0) -> Any:
        """Return what `name` leads to from a group, or None if there is no such name."""
        if links > _MAX_LINKS:
            raise InputError(f"the links to '{name}' go round in a circle")
        item = item.file["/"] if name.startswith("/") else item
        for part in (part for part in name.split("/") if part not in ("", ".")):
            if not isinstance(item, h5py.Group) or not item.id.links.exists(part.encode()):
                return None
            link = item.get(part, getlink=True)
            if isinstance(link, h5py.HardLink):
                item = item[part]
                continue
            if isinstance(link, h5py.ExternalLink):
                path = _search(link.filename, item.file, os.environ.get("HDF5_EXT_PREFIX", ""))
                item = self._open(path, f"'{part}' is a link into {link.filename}")
            home = item.file.filename
            if (item := self.follow(item, link.path, links + 1)) is None:
                raise InputError(f"'{part}' is a link to '{link.path}', which {home} lacks")
        return item

    def visit(self, item: Any) -> None:
        if item is None or item in self._seen:
            return
        self._seen.add(item)
        if isinstance(item, h5py.Group):
            for name in sorted(item):
                if not self._skip_broken_links or item.get(name) is not None:
                    self.visit(self.follow(item, name))
        elif isinstance(item, h5py.Dataset) and item.is_virtual:
            self._visit_sources(item)
        elif isinstance(item, h5py.Dataset) and item.external:
            self._visit_storage(item)

    def _open(self, path: Path | None, subject: str) -> h5py.File:
        if path is None:
            raise InputError(f"{subject}, which is missing. {_CURE}")
        if (key := path.resolve()) not in self._files:
            try:
                self._files[key] = self._stack.enter_context(open_for_reading(path))
            except OSError as error:
                raise InputError(f"{subject}, which cannot be opened: {error}") from error
            self.paths[key] = path
        return self._files[key]

    def _visit_sources(self, dataset: h5py.Dataset) -> None:
        mappings, mapped = dataset.id.get_create_plist(), 0
        for number in range(mappings.get_virtual_count()):
            target = mappings.get_virtual_vspace(number)
            if target.get_select_type() == h5s.SEL_NONE:
                continue
            names = mappings.get_virtual_filename(number), mappings.get_virtual_dsetname(number)
            for source in self._sources(dataset, *names):
                if _is_unlimited(target):
                    mapped = dataset.size
                    continue
                mapped += (size := target.get_select_npoints())
                if not _holds(source, mappings.get_virtual_srcspace(number), size):
                    raise InputError(
                        f"'{source.name}' in {source.file.filename} now has shape {source.shape}, "
                        f"unlike when the virtual dataset '{dataset.name}' was made of it. "
                        "Make that again."
                    )
        if mapped < dataset.size:
            raise InputError(
                f"the virtual dataset '{dataset.name}' has a source for only {mapped:,} of its "
                f"{dataset.size:,} values. Make it again, with the size of its sources."
            )

    def _sources(self, dataset: h5py.Dataset, file_name: str, name: str) -> Iterator[h5py.Dataset]:
        """Yield one mapping's source. Names with %b stand for a series, numbered from 0."""
        prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
        prefixes = os.pathsep.join([os.environ.get("HDF5_VDS_PREFIX", ""), prefix])
        is_series = any(_numbered(text, 0) != _numbered(text, 1) for text in (file_name, name))
        for block in count() if is_series else [0]:
            place, inside = _numbered(file_name, block), _numbered(name, block)
            own = Path(dataset.file.filename)
            path = own if place == "." else _search(place, dataset.file, prefixes)
            subject = f"the virtual dataset '{dataset.name}' takes its data from {place}"
            if block and path is None:
                return
            source = self.follow(self._open(path, subject), inside)
            if block and source is None:
                return
            if not isinstance(source, h5py.Dataset):
                raise InputError(f"{subject}, which has no dataset '{inside}'. {_CURE}")
            self.visit(source)
            yield source

    def _visit_storage(self, dataset: h5py.Dataset) -> None:
        # Unlike the other kinds, a relative name is looked for in one place: the working folder.
        folder = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()))
        left = dataset.size * dataset.id.get_type().get_size()
        for name, offset, size in dataset.external:
            if not (needed := min(size, left)):
                continue
            path, left = (folder / name).absolute(), left - needed
            if not path.is_file() or path.stat().st_size < offset + needed:
                fault = "cut short" if path.is_file() else "missing"
                raise InputError(f"'{dataset.name}' is stored in {path}, which is {fault}. {_CURE}")
            self.paths.setdefault(path.resolve(), path)


def _search(name: str, parent: h5py.File, prefixes: str) -> Path | None:
    """Return the file that HDF5 takes for `name`, by trying the places that it tries, in order."""
    path, home = Path(name), Path(parent.filename).absolute()
    if path.is_absolute():
        if path.is_file():
            return path
        path = Path(path.name)
    given = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    places = (folder / path for folder in (*given, home.parent, Path.cwd(), home.resolve().parent))
    return next((place for place in places if place.is_file()), None)


def _numbered(name: str, block: int) -> str:
    return "%".join(part.replace("%b", str(block)) for part in name.split("%%"))


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *blocks)


def _holds(source: h5py.Dataset, selection: Any, size: int) -> bool:
    """Whether the source still has the `size` values that were selected from it."""
    if selection.get_select_type() == h5s.SEL_ALL:
        return source.size == size
    _, last = selection.get_select_bounds()
    return len(last) == source.ndim and all(a < b for a, b in zip(last, source.shape, strict=True))
