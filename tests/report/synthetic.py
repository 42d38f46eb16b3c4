"""Models with known metrics, on events of correlated items, and a reader of reports."""

import csv

import numpy as np
from scipy.special import softmax

from lightning_uq.report.comparison import Entry
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.results.run_folder import RunResults
from lightning_uq.results.summary import Summariser
from tests.metrics.reference import reference_metrics

CLASSES = ["a", "b", "c"]


def draw(events, seed, items=10):
    """The logits of a calibrated model, the labels and the events. An event has one label."""
    rng = np.random.default_rng(seed)
    label = rng.integers(len(CLASSES), size=events).repeat(items)
    shape = (events, len(CLASSES))
    shared, own = rng.normal(size=shape), rng.normal(size=(events * items, len(CLASSES)))
    signal = 1.5 * np.eye(len(CLASSES))[label] + 0.8 * shared.repeat(items, axis=0) + 0.6 * own
    return 1.5 * signal, label, np.arange(events).repeat(items)


def items_of(logits, label, event, energy=None):
    probs = softmax(logits, axis=1)
    return ItemArrays(probs, label, probs.argmax(axis=1), event, energy=energy)


def summary_of(logits, label, event, energy=None, batches=1):
    items, summariser = items_of(logits, label, event, energy), Summariser(CLASSES)
    for rows in np.array_split(np.arange(len(label)), batches):
        summariser.add(items.where(rows))
    return summariser.result()


def run_of(logits, label, event, seed=0, energy=None):
    metrics = reference_metrics(softmax(logits, axis=1), label) | {
        "seed": seed,
        "items": len(label),
    }
    return RunResults(metrics, summary_of(logits, label, event, energy))


def entry_of(*runs):
    return Entry("deterministic", "A model", runs)


def records(folder, name, task="mpv", **wanted):
    """The rows of one of a report's CSV files that have the wanted values."""
    with (folder / "report" / task / f"{name}.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
