"""The errors of `scan`, for a model that a shift has made worse and overconfident, or has not."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.known_truth import ONE_SIGMA, Row, _models
from lightning_uq.calibration.coverage import Coverage
from lightning_uq.experiment.studies.metric_errors import MetricErrors

MODELS = {"no shift": _models.Model(2.5), "shifted": _models.Model(1.5, scale=2)}
_SET_THRESHOLD = 0.3


def _figures(items) -> dict:
    coverage = Coverage(_models.CLASSES)
    coverage.add(items.probs > _SET_THRESHOLD, items.label, items.event)
    return coverage.result() | {"entropy": items.entropy.mean()}


def rows(draws: int) -> Iterator[Row]:
    for name, model in MODELS.items():
        truth, covered = (
            _models.truth(model) | _figures(_models.population(model)),
            defaultdict(list),
        )
        for seed in range(draws):
            items, errors = _models.Events(seed).items(model), MetricErrors(_models.CLASSES)
            errors.add(items)
            found = _models.metrics_of(items) | _figures(items)
            found |= errors.result(found["auroc"])
            for key in ("accuracy", "auroc", "nll", "entropy", "coverage"):
                covered[key].append(abs(found[key] - truth[key]) <= found[f"{key}_error"])
            covered["ace"].append(found["ace_low"] <= truth["ace"] + 1e-12 <= found["ace_high"])
        for key, outcomes in covered.items():
            yield Row.of(f"scan: {key}, {name}", "coverage", ONE_SIGMA, outcomes)
