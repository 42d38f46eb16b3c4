"""The errors of `--by`, and the paired differences between two sweeps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.known_truth import ONE_SIGMA, Row
from benchmarks.known_truth._models import CLASSES, Events, Model, entry, population
from benchmarks.known_truth.report_verdicts import OWN_NOISE, _trainings
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.tables.paired import paired_tables
from lightning_uq.results.failures.bins import ALL
from lightning_uq.results.failures.collector import FailureOptions, collect_failures

_MEASURES = ("accuracy", "coverage", "overconfidence")
# The sets hold every class with a probability above this.
_THRESHOLD = 0.15
_CASES = {
    "77% accurate, 600 events": (Model(1.5, 1.5), 600, False),
    "77% accurate, 600 weighted events": (Model(1.5, 1.5), 600, True),
    "77% accurate, 150 events": (Model(1.5, 1.5), 150, False),
    "97% accurate, 600 events": (Model(3), 600, False),
}


def rows(draws: int) -> Iterator[Row]:
    yield from bins(max(draws // 4, 2))
    yield from sweeps(max(draws // 4, 2))


def bins(draws: int) -> Iterator[Row]:
    for case, (model, events, is_weighted) in _CASES.items():
        found = [covered(model, events, is_weighted, seed) for seed in range(draws)]
        kind = "conservative" if model.separation > 2 else "coverage"
        for measure in _MEASURES:
            outcomes = [each[measure] for each in found]
            yield Row.of(f"{measure.capitalize()} in a bin: {case}", kind, ONE_SIGMA, outcomes)


def covered(model: Model, events: int, is_weighted: bool, seed: int) -> dict[str, float]:
    """Of one test set's classes in three bins, the share whose error holds the true value."""
    items = Events(20_000 + seed, events).items(model)
    if is_weighted:
        weights = np.random.default_rng(seed).exponential(size=items.event.max() + 1)
        items = replace(items, weight=weights[items.event])
    with collect_failures(CLASSES, FailureOptions({"energy": (10, 20, 45, 100)}, 0)) as failures:
        failures.add(items, {"energy": items.energy}, sets=items.probs > _THRESHOLD)
        cells = [row for row in failures.result()["by"]["energy"] if row["bin"] != ALL]
    return {
        name: np.mean(
            [
                abs(row[name] - _truth(model)[name]) <= row[f"{name}_error"]
                for row in cells
                if row["class"] != ALL and row[f"{name}_error"] is not None
            ]
        )
        for name in _MEASURES
    }


@cache
def _truth(model: Model) -> dict[str, float]:
    """The classes are alike, and the energy says nothing, so every bin has the same truth."""
    items = population(model)
    return {
        "accuracy": items.is_right.mean(),
        "coverage": (items.probs[np.arange(len(items)), items.label] > _THRESHOLD).mean(),
        "overconfidence": (items.confidence - items.is_right).mean(),
    }


def sweeps(draws: int) -> Iterator[Row]:
    found = defaultdict(list)
    for seed in range(draws):
        events = Events(30_000 + seed)
        twins = [events.run(Model(), OWN_NOISE) for _ in range(2)]
        gaps = _paired(twins[:1], twins[1:])
        found["Any † between sweeps of equal networks"].append(any(x["sign"] for x in gaps))
        runs = _trainings(events, np.random.default_rng(seed), Model(1.5, 1.5), range(4))
        gaps = _paired(runs[:2], runs[2:])
        found["Any bold between equal sweeps of 2 seeds"].append(any(x["is_clear"] for x in gaps))
    for name, outcomes in found.items():
        yield Row.of(name, "false alarm", 0.05, outcomes)


def _paired(ours: list, theirs: list) -> list[dict]:
    for run in (*ours, *theirs):
        run.record["own_settings"], run.metrics["members"] = {}, 1
    reference = Comparison("", "", {}, [entry(*theirs)])
    (table,) = paired_tables(Comparison("", "", {}, [entry(*ours)], reference))
    return table.records
