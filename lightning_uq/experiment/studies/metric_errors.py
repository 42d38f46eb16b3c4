"""The errors of the standard metrics in a study, from resampling the events."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.metrics.event_errors import error_of_share, mean_error, share_error, sums_by_event
from lightning_uq.metrics.weights import effective_events
from lightning_uq.report.intervals import FEWEST_EVENTS
from lightning_uq.results.bootstrap import PoissonBootstrap
from lightning_uq.results.calibration_error import CalibrationError
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.runtime.files import to_jsonable


class MetricErrors:
    """Accumulates labelled items. The ACE is biased upwards, so it gets an interval and a floor."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._bootstrap = PoissonBootstrap(classes)
        self._by_event: Any = 0

    def add(self, rows: ItemArrays) -> None:
        self._bootstrap.add(rows)
        counts = np.c_[rows.is_right, ~rows.is_right]
        columns = np.c_[counts, np.c_[counts, rows.nll, rows.entropy] * rows.weights[:, None]]
        self._by_event += sums_by_event(rows.event, columns)

    def result(self, auroc: float | None) -> dict[str, Any]:
        """The errors, or None where events are too few. `auroc` is the measured one, if wanted."""
        counts, (right, wrong, nll, entropy) = self._by_event[:, :2], self._by_event[:, 2:].T
        items = right + wrong
        with np.errstate(invalid="ignore", divide="ignore"):
            resampled = self._bootstrap.deviations()
        errors = {
            "accuracy_error": share_error(
                right, items, effective_events(items, counts.sum(axis=1))
            ),
            "nll_error": mean_error(nll, items),
            "entropy_error": mean_error(entropy, items),
        } | dict.fromkeys(["auroc_error", "ace_low", "ace_high", "ace_floor"])
        if auroc is not None:
            variance = np.nanvar(resampled["deviations"]["auroc"])
            scarcer = effective_events(np.c_[right, wrong], counts).min()
            errors["auroc_error"] = error_of_share(auroc, variance, scarcer)
        if resampled["independent_groups"] >= FEWEST_EVENTS:
            ace = CalibrationError([resampled["calibration_bins"]["ace"]])
            errors["ace_low"], errors["ace_high"] = ace.interval
            errors["ace_floor"] = ace.floor
        return to_jsonable(errors)
