"""The intervals and the prediction sets of weighted events, and estimated class shares."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from benchmarks.known_truth import ONE_SIGMA, Row
from benchmarks.known_truth._models import (
    CLASSES,
    POPULATION,
    Events,
    Model,
    entry,
    population,
    truth,
)
from lightning_uq.calibration import Sample, estimate_shares, fit_conformal
from lightning_uq.calibration.coverage import Coverage
from lightning_uq.experiment.studies.metric_errors import MetricErrors
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.metrics.ood import OodDetection, OodErrors
from lightning_uq.report.intervals import estimate, is_miscalibrated
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS
from lightning_uq.results.entropy_cuts import CutResults, EntropyCuts
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.results.run_folder import RunResults

EVENTS, ITEMS, LEVEL = 600, 3, 0.9
CALIBRATED, OVERCONFIDENT = Model(), Model(scale=1.5)
SHARES = np.array([0.02, 0.68, 0.3])
Weighting = Callable[[ItemArrays, np.random.Generator], ItemArrays]


def _log_normal(items: ItemArrays, rng: np.random.Generator) -> ItemArrays:
    """Weights that say nothing of their events. They leave an effective 37% of them."""
    return replace(items, weight=1e-9 * rng.lognormal(size=items.event.max() + 1)[items.event])


def _prescaled(items: ItemArrays, rng: np.random.Generator) -> ItemArrays:
    """Keep a fifth of the events that have a mistake, and give those a weight of 5."""
    is_hard = np.bincount(items.event, ~items.is_right) > 0
    is_kept = ~is_hard | (rng.random(len(is_hard)) < 0.2)
    return replace(items, weight=np.where(is_hard, 5.0, 1)[items.event]).where(is_kept[items.event])


# Neither changes the weighted population, so the truth is that of unweighted events.
WEIGHTINGS: dict[str, Weighting] = {"log-normal": _log_normal, "prescaled": _prescaled}


def rows(draws: int) -> Iterator[Row]:
    for name, weighting in WEIGHTINGS.items():
        found = defaultdict(list)
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            fitted, test = (Events(50_000 + 2 * seed + n, EVENTS, ITEMS) for n in (0, 1))
            model = CALIBRATED if seed % 2 else OVERCONFIDENT
            fitted, test = (weighting(each.items(model), rng) for each in (fitted, test))
            for what, *key, outcome in (*_metrics(test, model), *_sets(fitted, test, model)):
                found[f"{what}, {name} weights", *key].append(outcome)
        yield from (Row.of(*key, outcomes) for key, outcomes in found.items())
    yield Row.of("OOD AUROC, log-normal weights", "coverage", ONE_SIGMA, map(_ood, range(draws)))
    yield Row.of("Estimated class shares", "coverage", ONE_SIGMA, map(_shares, range(draws)))


def _metrics(items: ItemArrays, model: Model) -> Iterator[tuple]:
    metrics, true = StandardMetrics(CLASSES), truth(model)
    metrics.update(
        *map(torch.from_numpy, (items.probs, items.label, items.predicted, items.weights))
    )
    bootstrap, errors, cuts = PoissonBootstrap(CLASSES), MetricErrors(CLASSES), EntropyCuts(3)
    for each in (bootstrap, errors, cuts):
        each.add(items)
    with np.errstate(invalid="ignore", divide="ignore"):
        tested = entry(RunResults(values := metrics.compute(), bootstrap.deviations()))
    for what, names in {
        "Accuracy, AUROC, W1, NLL and Brier": ("accuracy", "auroc", "w1", "nll", "brier"),
        "Calibration errors": CALIBRATION_ERRORS,
    }.items():
        intervals = {name: estimate(tested, name) for name in names}
        held = [each.low <= true[name] <= each.high for name, each in intervals.items()]
        yield what, "coverage", ONE_SIGMA, np.mean(held)
    if model == CALIBRATED:
        rejected = [is_miscalibrated(tested, name) for name in CALIBRATION_ERRORS]
        yield "Not calibrated", "false alarm", 0.05, np.mean(rejected)
    found = errors.result(values["auroc"])
    held = [abs(values[n] - true[n]) <= found[f"{n}_error"] for n in ("accuracy", "auroc", "nll")]
    yield "Errors of the studies", "coverage", ONE_SIGMA, np.mean(held)
    low, high = CutResults.read(cuts.result(), EVENTS).accuracy_interval(-1)
    yield "Accuracy after a cut", "conservative", ONE_SIGMA, low <= true["accuracy"] <= high


def _sets(fitted: ItemArrays, test: ItemArrays, model: Model) -> Iterator[tuple]:
    sets = fit_conformal(fitted.probs, fitted.label, event=fitted.event, weight=fitted.weight)
    true = _true_scores(model).searchsorted(sets.thresholds[0], "right") / POPULATION
    coverage = Coverage(CLASSES)
    coverage.add(sets(test.probs), test.label, test.event, test.weight)
    found = coverage.result()
    yield f"Sets at {LEVEL} hold the true class", "conservative", LEVEL, true
    yield (
        "Coverage of sets",
        "coverage",
        ONE_SIGMA,
        abs(found["coverage"] - true) <= found["coverage_error"],
    )


@cache
def _true_scores(model: Model) -> np.ndarray:
    items = population(model)
    return np.sort(1 - items.probs[np.arange(len(items)), items.label])


def _ood(seed: int) -> bool:
    """Known scores are uniform, and OOD ones the larger of two, so the AUROC is 2/3."""
    rng, event = np.random.default_rng(seed), np.arange(EVENTS).repeat(ITEMS)
    is_ood = np.arange(EVENTS) % 2 == 1
    score = np.where(is_ood, rng.random((2, EVENTS)).max(axis=0), rng.random(EVENTS))
    score, is_ood, weight = (
        torch.from_numpy(x[event]) for x in (score, is_ood, rng.lognormal(size=EVENTS))
    )
    detection, errors = OodDetection(len(event)), OodErrors()
    detection.update(score, is_ood, weight)
    errors.update(score, is_ood, torch.from_numpy(event), weight)
    return abs(detection.compute()["auroc"] - 2 / 3) <= errors.compute()["auroc_error"]


def _shares(seed: int) -> float:
    """An overconfident model, and new events that are weighted to `SHARES`."""
    known, new = (
        Events(60_000 + 2 * seed + n, EVENTS, ITEMS).items(Model(2.5, 1.5)) for n in (0, 1)
    )
    held_out = Sample.of(known.probs, known.label, event=known.event)
    found = estimate_shares(new.probs, held_out, event=new.event, weight=SHARES[new.label])
    return float(np.mean(np.abs(found.shares - SHARES) <= found.errors))
