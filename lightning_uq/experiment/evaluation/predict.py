"""`predict`: writes a finished run's predictions for new events, a batch at a time."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lightning_uq.data.event_files import Location, locations_of
from lightning_uq.data.readers.containers import check_replaceable
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import warn_of
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    as_run,
    calibration_for,
    retest_config,
)
from lightning_uq.experiment.evaluation.inference import (
    file_columns,
    predict_batches,
    without_samples,
)
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.evaluation.prior import at_prior, prepare_prior, prior_attributes
from lightning_uq.experiment.evaluation.streams import open_stream
from lightning_uq.experiment.launch.rank_group import on_devices, starts_global_zero
from lightning_uq.experiment.runs import Run, data_record, load_model
from lightning_uq.metrics import significance
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.prediction_file import FORMAT, write_predictions
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import sole_writer, stamp_of
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import cache_folder

_MOST_VALUES_FOR_SIGNIFICANCE = 2**25

_log = logging.getLogger(__name__)


def predict(
    run: Run | Location,
    path: Location | Sequence[Location],
    output: Location,
    overrides: Iterable[str] = (),
) -> int:
    """Write a run's predictions for every event of some files, labelled or not.

    Args:
        run: A finished run, or its folder.
        path: A file, folder, glob or list of these.
        output: The predictions file. One that exists is replaced only if it too is one.
        overrides: Test-time settings, as `key=value`.

    Returns:
        The number of rows, one for each item.
    """
    output = Path(output).expanduser()
    before = stamp_of(output)
    run, changes = as_run(run), parse_overrides(overrides)
    if "data.path" in changes:
        raise InputError("name the files to predict after the run, and not as data.path")
    free = ("calibration.", "duq.centre", "prior.", *CONFORMAL_KEYS)
    config = retest_config(run, {"data.path": None, "launch.threads": 0} | changes, free)
    source = TASKS[config.task].source(config, cache_folder(config))
    paths = source.find(locations_of(path))
    check_replaceable(output, paths, "format", FORMAT)
    if output.with_name("run.json").exists():
        raise InputError(f"{output} is inside a run's folder, which stays as it is. Go elsewhere.")
    calibration = calibration_for(run, config)
    prepare_prior(config, run, calibration)
    if calibration:
        warn_of(calibration, config)
    else:
        _log.info("Note: this run has no calibration to apply. `calibrate` gives it one.")
    stream = open_stream(source, paths)
    with sole_writer(output, before) if starts_global_zero(config) else nullcontext():
        return on_devices(config, _predict, run, stream, output)


def _predict(config: Config, run: Run, stream: Any, output: Path) -> int:
    calibration = calibration_for(run, config)
    if calibration and config.prior.shares:
        batches = stream.batches(config, data_record(run))
        calibration = at_prior(config, run, calibration, load_model(run), batches)
    missing: list[int] = []
    module = build_module(config, load_model(run))
    module.most_kept_values = _MOST_VALUES_FOR_SIGNIFICANCE

    def write(batch: BatchPrediction) -> None:
        assert writer
        columns = file_columns(batch, stream.locate)
        if calibration:
            scaled = calibration.apply(batch, config.calibration.scaling, config.conformal.kind)
            columns["calibrated_probs"], columns["prediction_set"] = scaled
        writer.append(batch, **columns)
        if "significance" in batch.extras:
            missing.append(int(batch.extras["significance"].isnan().sum()))

    writing = write_predictions(output, classes=module.classes, files=stream.paths)
    with writing if ranks.is_global_zero() else nullcontext() as writer:
        if writer and calibration:
            writer.set_attributes(
                scaling=config.calibration.scaling,
                set_kind=config.conformal.kind,
                set_level=calibration.level,
                set_guaranteed=calibration.guaranteed,
                **prior_attributes(calibration),
            )
        batches = stream.batches(config, data_record(run))
        reduce = partial(_with_significance, centre=config.duq.centre)
        predict_batches(config, module, batches, write, reduce=reduce)
    if any(missing):
        _log.warning(
            f"The significance of {sum(missing):,} rows is NaN, since their passes were too many "
            "to hold at once. Lower data.test_batch_size, or the passes."
        )
    return ranks.broadcast(writer.rows if writer else None)


def _with_significance(batch: BatchPrediction, centre: str) -> BatchPrediction:
    """Replace the samples by the significance of each answer, or by NaN if they were not kept."""
    batch = batch.cpu()
    if batch.samples is not None and batch.by_sample_count:
        z = significance(batch.samples, batch.predicted, centre).z
        batch.extras["significance"] = torch.from_numpy(z)
    elif batch.by_sample_count:
        batch.extras["significance"] = torch.full_like(batch.entropy, torch.nan)
    return without_samples(batch)
