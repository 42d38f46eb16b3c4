"""The intervals of the report's metrics and energy bins, and its test of "calibrated"."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.known_truth import ONE_SIGMA, Row
from benchmarks.known_truth._models import Events, Model, entry, truth
from lightning_uq.report.intervals import estimate, is_miscalibrated
from lightning_uq.report.quantities import QUANTITIES
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS

# The model, the number of events, and the mean number of items in an event.
CASES = {
    "calibrated": (Model(), 300, 10),
    "calibrated, 98% accurate": (Model(3.3), 600, 5),
    "logits × 1.15": (Model(scale=1.15), 300, 10),
    "logits × 1.15, 2,000 events": (Model(scale=1.15), 2000, 3),
    "logits × 0.5, 98% accurate": (Model(3.3, 0.5), 600, 5),
    "logits × 2": (Model(scale=2), 300, 10),
}
NAMES = {key: each.name for key, each in QUANTITIES.items()} | {
    "recall_a": "Recall",
    "iou_a": "IoU",
}


def rows(draws: int) -> Iterator[Row]:
    covered, rejected = defaultdict(list), defaultdict(list)
    for number, (case, (model, events, items)) in enumerate(CASES.items()):
        for seed in range(draws):
            run = Events(1000 + len(CASES) * seed + number, events, items).run(model)
            tested = entry(run)
            for metric, name in NAMES.items():
                found = estimate(tested, metric)
                key = f"{name}: {case}" if metric in CALIBRATION_ERRORS else name
                covered[key].append(found.low <= truth(model)[metric] <= found.high)
            rejected[case].append([is_miscalibrated(tested, each) for each in CALIBRATION_ERRORS])
            for name, share in _energy_bins(run.summary["energy"], model).items():
                covered[f"{name.capitalize()} in an energy bin"].append(share)
    for name in sorted(covered, key=lambda name: (":" in name, name)):
        yield Row.of(name, "coverage", ONE_SIGMA, covered[name])
    for case, outcomes in rejected.items():
        name, shares = f"Not calibrated: {case}", np.mean(outcomes, axis=1)
        if CASES[case][0].scale == 1:
            yield Row.of(name, "false alarm", 0.05, shares)
        elif case != "logits × 1.15":
            yield Row.of(name, "power", None, shares)


def _energy_bins(bins: dict[str, np.ndarray], model: Model) -> dict[str, float]:
    """The share of the bins whose bars hold the truth, which is the same at every energy."""
    shown = (bins["events"] >= 10) & (bins["accuracy"] < 1)
    return {
        name: np.mean((abs(bins[name] - truth(model)[name]) <= bins[f"{name}_error"])[shown])
        for name in ("accuracy", "overconfidence")
    }
