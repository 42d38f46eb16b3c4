"""The report's differences: their intervals, and the verdicts on networks and on methods."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.known_truth import ONE_SIGMA, Row
from benchmarks.known_truth._models import Events, Model, entry, truth
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import Difference, difference, estimate, winner
from lightning_uq.report.quantities import HEADLINE, QUANTITIES
from lightning_uq.report.tables.calibration import miscalibrated
from lightning_uq.report.tables.metrics import against_baseline
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS

UNBIASED = [metric for metric in QUANTITIES if metric not in CALIBRATION_ERRORS]
OWN_NOISE = 0.1


def rows(draws: int) -> Iterator[Row]:
    found = defaultdict(list)
    for simulation, count in (
        (_networks, draws // 3),
        (_methods, draws // 3),
        (_power, draws // 10),
    ):
        for seed in range(max(count, 2)):
            for key, outcomes in simulation(Events(10_000 + seed), seed):
                found[key].append(np.mean(outcomes))
    nominal = {"coverage": ONE_SIGMA, "conservative": ONE_SIGMA, "false alarm": 0.05, "power": None}
    for (name, kind), outcomes in found.items():
        yield Row.of(name, kind, nominal[kind], outcomes)


def _networks(events: Events, seed: int) -> Iterator[tuple]:
    """Networks whose true metrics are known: two alike, and one that is far more accurate."""
    weak, strong = Model(), Model(3)
    runs = [events.run(model, OWN_NOISE) for model in (weak, weak, strong)]
    first, twin, other = map(entry, runs)
    alike = {metric: difference(twin, first, metric) for metric in QUANTITIES}
    unlike = {metric: difference(other, first, metric) for metric in QUANTITIES}
    held = {
        metric: [
            alike[metric].low <= 0 <= alike[metric].high,
            unlike[metric].low
            <= truth(strong)[metric] - truth(weak)[metric]
            <= unlike[metric].high,
        ]
        for metric in QUANTITIES
    }
    yield ("Difference of two networks", "coverage"), [held[m] for m in UNBIASED]
    yield (
        ("Difference of calibration errors", "conservative"),
        [held[m] for m in CALIBRATION_ERRORS],
    )
    means = [(estimate(entry(*runs[:2]), m), truth(weak)[m]) for m in QUANTITIES]
    yield ("Mean over seeds", "coverage"), [x.low <= true <= x.high for x, true in means]
    yield ("Equal networks differ", "false alarm"), [x.networks_differ for x in alike.values()]
    table = _table_of_differences([first, twin])
    yield ("Any † between equal networks", "false alarm"), any(x.networks_differ for x in table)
    failed = miscalibrated(Comparison("", "", {}, [first, twin, other]))
    yield ("Any of 3 calibrated networks is not calibrated", "false alarm"), any(failed.values())
    yield (
        ("Calibrated networks, 77% and 97% accurate, differ in calibration", "false alarm"),
        [unlike[metric].networks_differ for metric in CALIBRATION_ERRORS],
    )


def _methods(events: Events, seed: int) -> Iterator[tuple]:
    """Six trainings of one method, shared out among methods of different names."""
    runs = _trainings(events, np.random.default_rng(seed), Model(1.5, 1.5), range(6))
    for seeds, methods in ((1, 2), (2, 3), (3, 2)):
        names = ["deterministic", *(f"other{n}" for n in range(1, methods))]
        entries = [entry(*runs[n * seeds :][:seeds], method=x) for n, x in enumerate(names)]
        case = f"{methods} equal methods, {seeds} seeds each".replace("1 seeds", "1 seed")
        is_marked = any(each.is_clear for each in _table_of_differences(entries))
        yield (f"Any bold difference: {case}", "false alarm"), is_marked
        if seeds > 1:
            has_winner = any(winner(entries, metric, len(HEADLINE)) for metric in HEADLINE)
            yield (f"Any winner: {case}", "false alarm"), has_winner


def _power(events: Events, seed: int) -> Iterator[tuple]:
    rng = np.random.default_rng(seed)
    worse = _trainings(events, rng, Model(1.5, 2), range(5))
    better = _trainings(events, rng, Model(2, 1), range(5, 10))
    entries = [entry(*worse), entry(*better, method="other")]
    singles = [entry(worse[0]), entry(better[0], method="other")]
    for metric, gap in (
        ("accuracy", "Accuracy of 87% against 77%"),
        ("ace", "ACE of 0 against 11%"),
    ):
        (methods,) = against_baseline(Comparison("", "", {}, entries), metric).values()
        (networks,) = against_baseline(Comparison("", "", {}, singles), metric).values()
        sense = QUANTITIES[metric].sense
        yield (f"{gap}: networks differ", "power"), networks.sign == sense
        yield (f"{gap}: bold difference, 5 seeds", "power"), methods.sign == sense
        is_found = winner(entries, metric, len(HEADLINE)) is entries[1]
        yield (f"{gap}: winner, 5 seeds", "power"), is_found


def _trainings(events: Events, rng: np.random.Generator, method: Model, seeds: range) -> list:
    """Networks that truly differ from seed to seed, by more than the test set's error."""
    shifts = rng.normal(size=(len(seeds), 2)) * [0.08, 0.15]
    models = (Model(method.separation + a, method.scale * np.exp(b)) for a, b in shifts)
    return [events.run(model, OWN_NOISE, seed) for model, seed in zip(models, seeds, strict=True)]


def _table_of_differences(entries: list[Entry]) -> list[Difference]:
    comparison = Comparison("", "", {}, entries)
    return [each for metric in QUANTITIES for each in against_baseline(comparison, metric).values()]
