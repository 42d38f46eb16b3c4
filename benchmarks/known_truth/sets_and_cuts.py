"""The errors of the prediction sets' coverage, and the promise and errors of the entropy cut."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.known_truth import ONE_SIGMA, Row
from benchmarks.known_truth._models import CLASSES, Events, Model, population
from lightning_uq.calibration import fit_conformal
from lightning_uq.calibration.coverage import Coverage
from lightning_uq.results.entropy_cuts import CONFIDENCE, CutResults, EntropyCuts
from lightning_uq.results.item_arrays import ItemArrays

MODEL = Model(2.5, 1.5)


def rows(draws: int) -> Iterator[Row]:
    yield from _sets(draws)
    yield from _cuts(draws)


def _sets(draws: int) -> Iterator[Row]:
    everything = population(MODEL)
    scores = np.sort(1 - everything.probs[np.arange(len(everything)), everything.label])
    for level in (0.9, 0.99):
        covered, held, held_by_class = [], [], []
        for seed in range(draws):
            fitted, test = (Events(20_000 + 2 * seed + n, 600).items(MODEL) for n in (0, 1))
            sets = fit_conformal(fitted.probs, fitted.label, level=level, event=fitted.event)
            # The classes are alike, so this is the true coverage of each of them too.
            true = scores.searchsorted(sets.thresholds[0], "right") / len(scores)
            coverage = Coverage(CLASSES)
            coverage.add(sets(test.probs), test.label, test.event)
            found = coverage.full_result()
            covered.append(true)
            held.append(abs(found["coverage"] - true) <= found["coverage_error"])
            by_class = [abs(found[f"coverage_{c}"] - true) <= found[f"error_{c}"] for c in CLASSES]
            held_by_class.append(np.mean(by_class))
        yield Row.of(f"Sets at {level} hold the true class", "conservative", level, covered)
        yield Row.of(f"Coverage of sets at {level}", "coverage", ONE_SIGMA, held)
        yield Row.of(f"Coverage of one class at {level}", "coverage", ONE_SIGMA, held_by_class)


def _cuts(draws: int) -> Iterator[Row]:
    true, found = _results(population(MODEL)), defaultdict(list)
    for seed in range(draws):
        fitted, test = (Events(30_000 + 2 * seed + n, 600).items(MODEL) for n in (0, 1))
        held_out, tested = _results(fitted), _results(test)
        for target in (0.95, 0.99):
            cut = held_out.loosest_reaching(target)
            found["A cut is found, where one exists", "power", None].append(cut is not None)
            if cut is not None:
                low, high = tested.accuracy_interval(cut)
                key = f"The cut for {target} reaches it", "conservative", CONFIDENCE
                found[key].append(true.accuracy[cut] >= target)
                key = "Test accuracy after a cut", "conservative", ONE_SIGMA
                found[key].append(low <= true.accuracy[cut] <= high)
                is_held = abs(tested.kept[cut] - true.kept[cut]) <= tested.kept_error[cut]
                found["Share that a cut keeps", "coverage", ONE_SIGMA].append(is_held)
        # The hardest case: whole events are wrong, at any entropy, just too often for the target.
        is_wrong = (np.random.default_rng(seed).random(4000) < 0.051)[fitted.event]
        flat = replace(fitted, label=(fitted.predicted + is_wrong) % len(CLASSES))
        key = "A cut is found for 0.95, where all give 0.949", "false alarm", 1 - CONFIDENCE
        found[key].append(_results(flat).loosest_reaching(0.95) is not None)
    for key, outcomes in found.items():
        yield Row.of(*key, outcomes)


def _results(items: ItemArrays) -> CutResults:
    cuts = EntropyCuts(len(CLASSES))
    cuts.add(items)
    return CutResults.read(cuts.result(), len(np.unique(items.event)))
