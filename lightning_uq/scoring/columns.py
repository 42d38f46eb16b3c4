"""Tells apart the columns of a table: the weight, the ids, the classes and other variables."""

import logging
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from lightning_uq.data.event import is_named_like_a_weight
from lightning_uq.errors import InputError
from lightning_uq.metrics.base import SUM_TOLERANCE

WEIGHTS = ("weight", "weights", "event_weight", "sample_weight")
# Together, those of these that a file has name an event. It needs one of the last two.
EVENT_IDS = ("file", "run", "subrun", "spill", "event", "event_id")
IDS = (*EVENT_IDS, "entry", "item", "particle", "particle_id")

# Up to this many columns, every choice of them is tried.
_MOST_SEARCHED = 13
_ROUNDING = 1e-9

_log = logging.getLogger(__name__)


def event_columns(names: Collection[str]) -> list[str]:
    """Return those of the names that together identify an event, or none if they do not."""
    found = [name for name in EVENT_IDS if name in names]
    return found if {"event", "event_id"} & set(found) else []


def warn_of_unused_weights(variables: Iterable[str]) -> None:
    if unused := list(filter(is_named_like_a_weight, variables)):
        _log.warning(f"'{unused[0]}' is not used as the weight. For that, name it 'weight'.")


def find_classes(
    names: Sequence[str], values: np.ndarray, prefixed: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Return a mask of the columns that are the classes: those that add up to 1 in each row.

    If no choice does, it is the likeliest one, whose rows are then refused with their cause.

    Args:
        names: The columns that have no other role.
        values: `[rows, columns]`, from the first rows, with NaN for what is no number.
        prefixed: Which columns are named as a probability is, such as `p_muon`.
        known: Which are named after a class that the labels or this package know.
    """
    likeliest = prefixed if prefixed.sum() > 1 else np.ones(len(names), bool)
    is_fraction = (values >= 0) & (values <= 1 + SUM_TOLERANCE)
    choices = _choices(2 * is_fraction.sum(axis=0) > len(values), prefixed, known)
    misses = np.abs(np.where(is_fraction, values, 2) @ choices.T - 1).clip(max=1)
    rows_right = (misses <= SUM_TOLERANCE).sum(axis=0)
    fits = 2 * rows_right > len(values)
    has_known = fits & choices[:, known].all(axis=1)
    fits = has_known if has_known.any() else fits
    if not fits.any():
        return likeliest
    choices, rows_right, miss = choices[fits], rows_right[fits], misses.mean(axis=0)[fits]
    best = miss.argmin()
    is_nested = (choices <= choices[best]).all(axis=1) | (choices >= choices[best]).all(axis=1)
    # A column of zeros could be a class or not, and two models' columns each add up to 1.
    as_good = np.where(
        is_nested, miss <= 2 * miss[best] + _ROUNDING, rows_right >= rows_right[best]
    )
    rivals = choices[as_good]
    if (rivals == likeliest).all(axis=1).any():
        return likeliest
    if len(rivals) > 1:
        first, second = (", ".join(np.array(names)[each]) for each in rivals[[0, -1]])
        raise InputError(
            f"it is ambiguous which columns are the classes: ({first}) add up to 1, and so do "
            f"({second}). Name the classes' columns, and no others, p_<class>."
        )
    return choices[best]


def _choices(possible: np.ndarray, *groups: np.ndarray) -> np.ndarray:
    """Return the masks `[choices, columns]` of two or more columns that are worth a try."""
    count = int(possible.sum())
    if count > _MOST_SEARCHED:
        choices = np.unique([possible, *groups], axis=0)
    else:
        choices = np.zeros((2**count, len(possible)), bool)
        choices[:, possible] = np.arange(2**count)[:, None] >> np.arange(count) & 1
    return choices[choices.sum(axis=1) > 1]
