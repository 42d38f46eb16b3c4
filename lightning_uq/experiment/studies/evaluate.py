"""`evaluate`: a finished run, tested again."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_uq.calibration.fitted import Calibration
from lightning_uq.calibration.sample import Sample
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import fit_calibration, warn_of
from lightning_uq.experiment.evaluation.failures import check_by_names, measure_with_failures
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    DETECTOR_KEYS,
    as_run,
    caching,
    calibration_for,
    changes_for,
    check_test_data,
    data_to_test,
    for_events,
    note_calibration,
    own_data,
    retest_config,
    with_own_detector,
)
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.evaluation.ood.detection import find_ood_set, novelty_of, score_ood
from lightning_uq.experiment.evaluation.prior import at_prior, prepare_prior, unlabelled_items
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Model, Run, calibration_about, data_record, load_model
from lightning_uq.report.failure_files import output_folder, write_failures
from lightning_uq.results.failures.bins import By
from lightning_uq.results.failures.collector import FailureOptions
from lightning_uq.runtime.progress import progress

_log = logging.getLogger(__name__)


def evaluate(
    run: Run | str | os.PathLike[str],
    overrides: Iterable[str] = (),
    *,
    by: By = None,
    mistakes: int | None = None,
    output: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Test a finished run again, leaving its folder as it is.

    Its own data is tested on its test split. Other data, given as `data.path=…`, is tested
    whole, or on its `test` folder if it has one. `detector.*` and `shift.*` change the tested
    events. `by`, `mistakes` and `output` say where it fails, as in `lightning_uq.scoring.score`.

    Returns:
        The keys of `metrics.json`, and `seen_events`: how many of the tested events had trained
        the run or chosen its weights. With `ood.path`, or a class left out of training, `ood`
        says how well each score flags the unknown items. With `prior.shares`, `prior` has the
        metrics at those class shares. With `detector.draws`, `uncertainty` has the items' mean
        entropy and its `aleatoric`, `epistemic` and `detector` parts.
    """
    run, folder = as_run(run), output_folder(output)
    options = FailureOptions.checked(by, mistakes, writes_files=bool(folder))
    changes = changes_for(run, overrides)
    free = ("shift.", "ood.", "prior.", "calibration.name", "detector.draws")
    config = retest_config(run, changes, (*free, *DETECTOR_KEYS, *CONFORMAL_KEYS))
    model, calibration = load_model(run), calibration_for(run, config)
    prepare_prior(config, run, calibration)
    with caching(config, run):
        data = data_to_test(config, run, is_saved="data.path" not in changes)
        seen = check_test_data(data, run)
        check_by_names(config, data, options)
        if calibration:
            events = data.split.test[data.dataset.scored[data.split.test] > 0]
            profile = calibration_about(run, config.calibration.name)["profile"]
            unlike = data.dataset.differences(profile, events)
            calibration = for_events(calibration, data.dataset.event_hashes[events], unlike)
            note_calibration(run, config)
            warn_of(calibration, config)
        if calibration and config.prior.shares:
            calibration = on_devices(config, _at_prior, run, calibration, model, data)
        ood_set, data = find_ood_set(config, data), data.shifted(config.shift)
        metrics = on_devices(
            config, measure_with_failures, model, data.with_draws(), calibration, options
        )
        metrics["seen_events"] = seen
        if ood_set:
            novelty = novelty_of(config, run)
            metrics["ood"] = on_devices(config, score_ood, model, novelty, data, [ood_set])[0]
    if folder:
        write_failures(folder, metrics)
    return metrics


def _at_prior(
    config: Config, run: Run, calibration: Calibration, model: Model, data: EventDataModule
) -> Calibration:
    if not calibration.held_out and len(data.split.val):
        # The run's test predictions cannot stand in for its held-out items in their own test.
        own = data if config.detector.is_ideal else own_data(with_own_detector(config, run), run)
        with TemporaryDirectory() as scratch:
            held_out = fit_calibration(config, model, own, Path(scratch)).held_out
        calibration = replace(calibration, held_out=held_out)
    own_files = {file["sha256"] for file in data_record(run)["files"]}
    if not calibration.held_out and any(file.sha256 in own_files for file in data.files):
        _log.warning(
            f"{run.path} kept no held-out items, so the prior is fitted on its test predictions. "
            "These files may hold the same events, and `prior` is then too good. Run `calibrate` "
            "on it first."
        )

    def read_sample() -> list[Sample]:
        tested = data.shifted(config.shift)
        batches = progress(tested.in_order(tested.split.test), label="estimating", unit="batch")
        return [unlabelled_items(config, build_module(config, model), batches)]

    return at_prior(config, run, calibration, read_sample)
