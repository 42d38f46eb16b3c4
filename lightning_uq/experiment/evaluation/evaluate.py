"""`evaluate`: a finished run, tested again."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from lightning_uq.experiment.evaluation.calibration import warn_of
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    as_run,
    caching,
    calibration_for,
    changes_for,
    check_test_data,
    data_to_test,
    retest_config,
)
from lightning_uq.experiment.evaluation.ood import find_ood_set, score_ood
from lightning_uq.experiment.evaluation.test_loop import measure
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import (
    Run,
    load_model,
)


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
    config = retest_config(run, changes, ("shift.", "ood.", *CONFORMAL_KEYS))
    model, calibration = load_model(run), calibration_for(run, config)
    with caching(config, run):
        data = data_to_test(config, run, is_saved="data.path" not in changes)
        seen = check_test_data(data, run)
        if calibration and (fitted := data.count_seen(np.array(calibration.new_images, np.int64))):
            calibration = calibration.without_guarantee(
                f"{fitted:,} of these events fitted them. The scaled results are too good as well"
            )
        if calibration:
            warn_of(calibration, config)
        ood_set, data = find_ood_set(config, data), data.shifted(config.shift)
        metrics = on_devices(config, measure, model, data, calibration) | {"seen_events": seen}
        if ood_set:
            metrics["ood"] = on_devices(config, score_ood, model, data, [ood_set])[0]
        return metrics
