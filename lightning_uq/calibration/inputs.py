"""Validation of the probabilities, labels and events that a caller passes in."""

from typing import Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.metrics.dropout import as_array, as_samples


def checked_probs(probs: Any, classes: int | None = None) -> np.ndarray:
    probs = as_array(probs)
    if probs.ndim != 2 or probs.shape[1] != (classes or probs.shape[1]):
        raise InputError(f"probs must be [items, {classes or 'classes'}], not {list(probs.shape)}")
    return as_samples(probs[None])[0]


def checked_labels(label: Any, probs: np.ndarray) -> np.ndarray:
    label = as_array(label)
    if label.shape != (len(probs),) or not np.isin(label, range(-1, probs.shape[1])).all():
        raise InputError(f"label must be {len(probs)} integers from -1 to {probs.shape[1] - 1}")
    return label.astype(np.int64)


def checked_events(event: Any, items: int) -> np.ndarray:
    """Return the event of each item. With None, each item is an event of its own."""
    event = np.arange(items) if event is None else np.asarray(event)
    if event.shape != (items,):
        raise InputError(f"event must have {items} values, not {list(event.shape)}")
    return event
