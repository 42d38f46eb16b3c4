"""Splits events into training, validation, calibration and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lightning_uq.errors import InputError

_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}
_MAX_FLOOR_FRACTION = 0.1


@dataclass(frozen=True)
class Split:
    """The sorted event indices of each set. No event is in two sets."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    calibration: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


def folder_roles(paths: Sequence[Path]) -> list[str | None]:
    """Return each file's `train`, `val` or `test` folder, or all None if there are no such folders.

    Only folders below the one that all the files share count. So files that merely live
    somewhere under a folder called `test` are split at random like any others. Files
    that are all called `train.h5`, `test.h5` and so on get their role from that name.
    """
    named = [_ROLES.get(path.stem.lower()) for path in paths]
    if all(named) and len(set(named)) > 1:
        return named
    shared = len(set.intersection(*(set(path.parents) for path in paths)))
    roles: list[str | None] = []
    for path in paths:
        names = [name.lower() for name in path.parts[shared:-1]]
        roles.append(next((_ROLES[n] for n in reversed(names) if n in _ROLES), None))
    if any(roles) and not all(roles):
        raise InputError(
            f"{paths[roles.index(None)]} is in no train/, val/ or test/ folder, but other files "
            "are. Move it into one, or leave it out of data.path."
        )
    return roles


def split_events(
    roles: np.ndarray,
    *,
    val_fraction: float,
    test_fraction: float,
    min_val: int,
    seed: int,
    calibration_fraction: float = 0,
    max_train: int | None = None,
) -> Split:
    """Keep the parts that folders give, and draw any missing part from the training events.

    Args:
        roles: For each event `train`, `val` or `test`. All are `train` where no folder says.
        val_fraction: The share of the training pool to validate on.
        test_fraction: The share to test on.
        min_val: A floor on the validation events, which never takes over a tenth of the pool.
        seed: The seed of the random split.
        calibration_fraction: The share to calibrate on, with the same floor. It is drawn last, so
            it changes neither the validation nor the test events.
        max_train: A limit on the training events. A smaller set is part of every larger one.
    """
    pool, val, test = (np.flatnonzero(roles == role) for role in ("train", "val", "test"))
    # RandomState's stream is frozen, so a split stays the same under every NumPy.
    pool = np.random.RandomState(seed).permutation(pool)
    size = len(pool)
    floor = min(min_val, round(_MAX_FLOOR_FRACTION * size))
    if not len(test):
        test, pool = np.split(pool, [max(1, round(test_fraction * size))])
    if not len(val):
        val, pool = np.split(pool, [max(1, floor, round(val_fraction * size))])
    count = max(floor, round(calibration_fraction * size)) if calibration_fraction else 0
    calibration, pool = np.split(pool, [count])
    return Split(*map(np.sort, (pool[:max_train], val, test, calibration)))


def bootstrap(events: np.ndarray, seed: int) -> np.ndarray:
    """Resample the events with replacement, to the same count. About 63% of them appear."""
    return np.sort(np.random.RandomState([seed, 1]).choice(events, size=len(events)))
