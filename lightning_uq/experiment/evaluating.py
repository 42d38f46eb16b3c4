"""`evaluate`: a finished run, tested again."""

import logging
import os
from collections.abc import Iterable
from typing import Any

from lightning_uq.experiment.calibrating import warn_of
from lightning_uq.experiment.crew import on_devices
from lightning_uq.experiment.retesting import (
    KIND_OF_SET,
    as_run,
    caching,
    changes_for,
    data_to_test,
    retest_config,
)
from lightning_uq.experiment.runs import (
    Run,
    data_record,
    load_calibration,
    load_model,
    load_seen_images,
)
from lightning_uq.experiment.strangers import find_strangers, separate
from lightning_uq.experiment.testing import measure

_log = logging.getLogger(__name__)


def evaluate(run: Run | str | os.PathLike[str], overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Test a finished run again, leaving its folder as it is.

    Its own data is tested on its test split. Other data, given as `data.path=…`, is tested
    whole, or on its `test` folder if it has one. `shift.*` changes the tested events.

    Returns:
        The keys of `metrics.json`, and `seen_events`: how many of the tested events had trained
        the run or chosen its weights. With `ood.path`, or a class left out of training, `ood`
        says how well each score flags the unknown items.
    """
    run = as_run(run)
    changes = changes_for(run, overrides)
    config = retest_config(run, changes, ("shift.", "ood.", *KIND_OF_SET))
    model, calibration = load_model(run), load_calibration(run)
    with caching(config, run):
        data = data_to_test(config, run, is_saved="data.path" not in changes)
        data.check_testable()
        _log.info(f"Data: {data.describe()}")
        for line in data.notes():
            _log.info(f"Note: {line}.")
        data.compare_with(data_record(run))
        if seen := data.count_seen(load_seen_images(run)):
            _log.warning(
                f"{seen:,} of these events trained the run or chose its weights, "
                "so the results are too good."
            )
        if calibration:
            warn_of(calibration, config)
        strangers, data = find_strangers(config, data), data.shifted(config.shift)
        metrics = on_devices(config, measure, model, data, calibration) | {"seen_events": seen}
        if strangers:
            metrics["ood"] = on_devices(config, separate, model, data, [strangers])[0]
        return metrics
