"""Finds the larcv files that hold different products of the same events."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from lightning_uq.data.readers.containers import wrap_read_errors
from lightning_uq.data.readers.larcv.product_file import ProductFile
from lightning_uq.data.readers.products import Products, roles_of
from lightning_uq.errors import InputError

_Roles = frozenset[str]


def join(files: Sequence[ProductFile], wanted: Products) -> list[list[ProductFile]]:
    """Group the files that have the same event numbers, and products for different roles.

    Every file is in one group, and most are alone in theirs.
    """
    roles = {file: roles_of(file.entries, wanted) for file in files}
    candidates = _complementary(set(roles.values()))
    alike: dict[bytes, dict[_Roles, list[ProductFile]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if roles[file] in candidates and (key := _events_key(file)):
            alike[key][roles[file]].append(file)
    groups: list[list[ProductFile]] = []
    for by_roles in alike.values():
        kinds = sorted(_complementary(set(by_roles)), key=sorted)
        for first, second in combinations(kinds, 2):
            if shared := first & second:
                raise InputError(
                    f"{by_roles[first][0].path} and {by_roles[second][0].path} both hold the "
                    f"{min(shared)} product of the same events. Leave one out."
                )
        groups += _paired([by_roles[kind] for kind in kinds]) if kinds else []
    joined = {file for group in groups for file in group}
    return groups + [[file] for file in files if file not in joined]


def _complementary(kinds: set[_Roles]) -> set[_Roles]:
    return {kind for kind in kinds if kind and any(other and not kind & other for other in kinds)}


def _events_key(file: ProductFile) -> bytes | None:
    with wrap_read_errors(file.path):
        ids = file.event_ids().astype("<i8")
    return hashlib.sha256(file.format.encode() + ids.tobytes()).digest() if ids.size else None


def _paired(kinds: list[list[ProductFile]]) -> list[list[ProductFile]]:
    """Pair files by their names, since each job of a production may number its events alike."""
    named = [_by_own_words(files) for files in kinds]
    for files, names in zip(kinds, named, strict=True):
        if len(names) < len(files) or names.keys() != named[0].keys():
            listed = ", ".join(str(file.path) for each in kinds for file in each[:3])
            raise InputError(
                f"files such as {listed} hold different products under the same event numbers, "
                "and their names do not say which belong together. Give each its partner, with "
                "names such as data_00.root and particle_00.root."
            )
    return [[names[key] for names in named] for key in named[0]]


def _by_own_words(files: list[ProductFile]) -> dict[tuple[str, ...], ProductFile]:
    """Key each file by the words and numbers in its path that not all the others have."""
    words = [re.findall(r"\d+|[^\W\d_]+", str(file.path.with_suffix(""))) for file in files]
    common = set.intersection(*map(set, words))
    keys = (tuple(word for word in each if word not in common) for each in words)
    return dict(zip(keys, files, strict=True))
