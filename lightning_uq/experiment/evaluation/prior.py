"""Applies `prior.shares`: corrects a run's calibration to the class shares of a sample."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from lightning import LightningModule

from lightning_uq.calibration.fitted import ESTIMATE, PRIOR, Calibration, Prior
from lightning_uq.calibration.priors import checked_shares, estimate_shares, fit_prior_scaling
from lightning_uq.calibration.sample import Sample, SampleCollector
from lightning_uq.calibration.scaling import fit_vector_scaling
from lightning_uq.data.readers.containers import open_hdf5, wrap_read_errors
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import held_out_collector, sample_of
from lightning_uq.experiment.evaluation.inference import predict_batches
from lightning_uq.experiment.runs import Run, record_of
from lightning_uq.prediction import BatchPrediction
from lightning_uq.runtime import ranks
from lightning_uq.tasks import TASKS

# With more new items than this, the held-out sample makes nearly all the error.
_MOST_NEW_ITEMS = 2**20
_ROWS_AT_A_TIME = 2**18

_log = logging.getLogger(__name__)


def prepare_prior(config: Config, run: Run, calibration: Calibration | None) -> None:
    """Check that `prior.shares` can be applied, and choose the scaling and sets that it needs."""
    if config.prior.shares is None:
        return
    if not calibration:
        raise InputError(f"prior.shares needs a calibration. Run `calibrate {run.path}` first.")
    was_shifted = any(key.startswith("shift.") for key in record_of(run)["own_settings"])
    if not calibration.held_out and (calibration.new_images or was_shifted):
        raise InputError(
            f"prior.shares needs the events that calibrated {run.path}, and an earlier release "
            "did not keep them. Run `calibrate` on it again."
        )
    # Only sets that hold for each class hold at any mix of the classes.
    config.calibration.scaling, config.conformal.per_class = PRIOR, True


def at_prior(
    config: Config, run: Run, calibration: Calibration, read_sample: Callable[[], Iterable[Sample]]
) -> Calibration:
    """Return the calibration with a scaling for `prior.shares`. Call it on every rank.

    `read_sample` gives the `unlabelled_items` of each part of the sample. It is called only to
    estimate the shares.
    """
    classes = TASKS[config.task].classes
    new = _pooled(read_sample(), len(classes)) if config.prior.shares == ESTIMATE else None
    held_out = calibration.held_out or _test_split(run, len(classes))
    scaling = fit_vector_scaling(held_out.probs, held_out.label, weight=held_out.weight)
    source, errors = held_out.shares, None
    if new:
        scaled = replace(held_out, probs=scaling(held_out.probs))
        found = estimate_shares(scaling(new.probs), scaled, event=new.event, weight=new.weight)
        shares, errors = found.shares, found.errors.tolist()
    else:
        shares = checked_shares(config.prior.shares, classes, "prior.shares")
    for name in np.array(classes)[(shares > 0) & (source == 0)]:
        raise InputError(
            f"prior.shares gives {name} a share, but no {name} calibrated {run.path}. Make it 0, "
            "or `calibrate` on events that have some."
        )
    prior = Prior(shares.tolist(), errors, source.tolist())
    if ranks.is_global_zero():
        _describe(prior, classes)
    scalings = calibration.scalings | {PRIOR: fit_prior_scaling(held_out, shares, scaling)}
    return replace(calibration, scalings=scalings, prior=prior)


def prior_attributes(calibration: Calibration) -> dict[str, Any]:
    """The attributes by which a predictions file states its prior, if it has one."""
    values = vars(calibration.prior) if calibration.prior else {}
    return {f"prior_{name}": each for name, each in values.items() if each is not None}


def unlabelled_items(config: Config, module: LightningModule, batches: Iterable[Any]) -> Sample:
    """Predict each rank's batches, without labels and the kinds of item that are not scored."""
    collector = SampleCollector(len(TASKS[config.task].classes), _MOST_NEW_ITEMS)

    def add(batch: BatchPrediction) -> None:
        sample = replace(sample_of(batch), label=np.full(len(batch.label), -1))
        valid = batch.metadata.get("valid")
        collector.add(sample if valid is None else sample.where(valid.numpy()))

    predict_batches(config, module, batches, add)
    return ranks.broadcast(collector.result())


def _pooled(parts: Iterable[Sample], classes: int) -> Sample:
    collector = SampleCollector(classes, _MOST_NEW_ITEMS)
    for number, part in enumerate(parts):
        # Each part counts its events from 0.
        collector.add(replace(part, event=part.event + (number << 32)))
    return collector.result()


def _test_split(run: Run, classes: int) -> Sample:
    """Read a run's own test predictions, for a calibration that kept no held-out items."""
    path, collector = run.path / "predictions.h5", held_out_collector(classes)
    with wrap_read_errors(path), open_hdf5(path) as file:
        for first in range(0, len(file["label"]), _ROWS_AT_A_TIME):
            rows = slice(first, first + _ROWS_AT_A_TIME)
            event = file["event"][rows] + (file["file"][rows] << 32)
            part = Sample.of(file["probs"][rows], file["label"][rows], event=event)
            collector.add(part.where(part.label >= 0))
    return collector.result()


def _describe(prior: Prior, classes: Iterable[str]) -> None:
    if prior.errors is None:
        return
    found = list(zip(classes, prior.shares, prior.errors, strict=True))
    _log.info("Estimated shares: " + ", ".join(f"{n} {s:.4f} ± {e:.4f}" for n, s, e in found))
    listed = ",".join(f"{share:.6f}" for share in prior.shares)
    _log.info(f"To use them again, give 'prior.shares=[{listed}]'")
    if vague := [name for name, share, error in found if share < 2 * error]:
        _log.warning(
            f"The estimated share of {' and '.join(vague)} is within two errors of 0, so those "
            "probabilities are as uncertain. Give the shares if you know them."
        )
