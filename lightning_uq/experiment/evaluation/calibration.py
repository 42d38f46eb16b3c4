"""Fits a model's scalings and conformal sets, on events that are not tested."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning_uq.calibration import PredictionSets, fit_temperature, fit_vector_scaling
from lightning_uq.calibration.conformal import Calibrator, events_needed
from lightning_uq.calibration.fitted import (
    HIGHER_KINDS,
    HIGHER_LEVELS,
    KINDS,
    Calibration,
    event_noise,
)
from lightning_uq.calibration.sample import Sample, SampleCollector
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.checkpoint import TestCheckpoint
from lightning_uq.experiment.evaluation.inference import file_columns
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.runs import Model
from lightning_uq.metrics.weights import checked_weights
from lightning_uq.prediction import BatchPrediction
from lightning_uq.results.prediction_file import PredictionWriter, write_predictions
from lightning_uq.runtime import ranks
from lightning_uq.tasks import TASKS

_MOST_HELD_OUT_ITEMS = 40_000
_CHOSE_THE_WEIGHTS = (
    "no events were kept for them, and they are fitted on those that chose the weights. "
    "Give `calibrate` other events"
)

_log = logging.getLogger(__name__)


def fit_calibration(
    config: Config,
    model: Model,
    data: EventDataModule,
    scratch: Path,
    *,
    is_new_data: bool = False,
    on_held_out: Callable[[BatchPrediction, bool], None] = lambda batch, is_validation: None,
    checkpoint: TestCheckpoint | None = None,
) -> Calibration:
    """Scale on the validation events, and fit the sets on the calibration events.

    Of new data, the part that would be tested serves for both. The sets are made from the
    probabilities before scaling, so neither fit spoils the other. Every rank takes part.
    `on_held_out` is given each batch, and whether it is of the validation events.
    """
    classes, split = TASKS[config.task].classes, data.split
    calibrator, held_out = Calibrator(len(classes)), held_out_collector(len(classes))
    has_own = not is_new_data and bool(data.dataset.scored[split.calibration].any())
    module = build_module(config, model)
    checkpoint = checkpoint or TestCheckpoint(config)
    checkpoint.keep(calibrator=calibrator, held_out=held_out)

    def keep(batch: BatchPrediction, is_validation: bool) -> None:
        on_held_out(batch, is_validation)
        held_out.add(sample_of(batch).where(batch.label.numpy() >= 0))

    def add_to_sets(batch: BatchPrediction) -> None:
        if has_own:
            keep(batch, False)
        rows = sample_of(batch)
        calibrator.add(rows.probs, rows.label, rows.event, event_noise(rows.event), rows.weight)

    def add_to_scalings(batch: BatchPrediction) -> None:
        assert spool
        keep(batch, True)
        spool.append(
            batch, **file_columns(batch, data.dataset.locate) | {"weight": sample_of(batch).weight}
        )
        if not has_own:
            add_to_sets(batch)

    with _spool(scratch, classes) if ranks.is_global_zero() else nullcontext() as spool:
        if spool:
            checkpoint.keep_rows("held_out", spool)
        loader = data.held_out(split.test if is_new_data else split.val)
        checkpoint.predict("scaling", module, loader, add_to_scalings)
        if has_own:
            checkpoint.predict("calibrating", module, data.held_out(split.calibration), add_to_sets)
        if not spool:
            return ranks.broadcast(None)
        probs, label, weight = (spool.file[name] for name in ("probs", "label", "weight"))
        temperature = fit_temperature(probs, label, weight=weight)
        scalings = {
            "temperature": temperature,
            "vector": fit_vector_scaling(probs, label, temperature, weight=weight),
        }

    sets, notes = _sets(config, calibrator)
    fitted = Calibration(scalings, sets, config.conformal.level, calibrator.events, True, notes)
    # As it will be read back, so that a prior gives the same result before and after saving.
    stored = Sample.from_record(held_out.result().record())
    fitted = replace(fitted, events_by_weight=calibrator.events_by_weight, held_out=stored)
    for level in HIGHER_LEVELS:
        if level > fitted.level and calibrator.events_by_weight >= events_needed(level):
            fitted.higher_sets[str(level)] = _fit_sets(config, calibrator, level, HIGHER_KINDS)
    if temperature.temperature == 1:
        fitted.notes.append(
            "The held-out items have no mistake to fit a temperature on, so it is 1"
        )
    if is_new_data:
        names = ", ".join(file.path.name for file in data.files)
        fitted.notes.append(f"Fitted on {names}, and so guaranteed for events like those")
        fitted.new_images.extend(data.dataset.event_hashes[split.test].tolist())
    elif not has_own:
        fitted = fitted.without_guarantee(_CHOSE_THE_WEIGHTS)
    elif seen := data.count_seen(data.seen_before, "calibration"):
        fitted = fitted.without_guarantee(f"{seen:,} of their events trained the run of init_from")
    return ranks.broadcast(fitted)


def held_out_collector(classes: int) -> SampleCollector:
    return SampleCollector(classes, _MOST_HELD_OUT_ITEMS // classes)


def sample_of(batch: BatchPrediction) -> Sample:
    weight = checked_weights(batch.weight, len(batch.label))
    return Sample(batch.probs.numpy(), batch.label.numpy(), batch.event.numpy(), weight)


def _fit_sets(
    config: Config, calibrator: Calibrator, level: float, kinds: Iterable[str]
) -> dict[str, PredictionSets]:
    left_out, sets = TASKS[config.task].left_out(config), {}
    for kind in kinds:
        score, per_class = KINDS[kind]
        found = calibrator.sets(level, score, per_class=per_class).thresholds
        # No score is below 0, so a class that was never trained is in no set.
        sets[kind] = PredictionSets(
            score, tuple(-1 if n in left_out else t for n, t in enumerate(found))
        )
    return sets


def _sets(config: Config, calibrator: Calibrator) -> tuple[dict[str, PredictionSets], list[str]]:
    """Return the sets of each kind, and warnings if there were too few events."""
    task, level = TASKS[config.task], config.conformal.level
    sets = _fit_sets(config, calibrator, level, KINDS)
    events, need = (
        f"{calibrator.events} events",
        f"sets at a level of {level:g}, which need {events_needed(level)}",
    )
    if calibrator.events_by_weight != calibrator.events:
        events += f", weighing as much as {calibrator.events_by_weight:.1f} of the heaviest,"
    limits = zip(task.classes, sets["lac_per_class"].thresholds, strict=True)
    notes = []
    if calibrator.events_by_weight < events_needed(level):
        notes.append(f"{events} are too few for {need}. So every set holds every class")
    elif rare := [name for name, threshold in limits if threshold is None]:
        notes.append(
            f"Too few events have {' or '.join(rare)} for per-class {need}. So those sets all "
            f"hold {'it' if len(rare) == 1 else 'them'}"
        )
    return sets, notes


def warn_of(calibration: Calibration, config: Config) -> None:
    if warnings := warnings_of(calibration, config):
        _log.warning(" ".join(warnings))


def warnings_of(calibration: Calibration, config: Config) -> list[str]:
    """Say if the kind of set that is in use has no guarantee, or too few events."""
    if not calibration.guaranteed or None in calibration.sets[config.conformal.kind].thresholds:
        return [f"{note}." for note in calibration.notes]
    return []


@contextmanager
def _spool(scratch: Path, classes: Sequence[str]) -> Iterator[PredictionWriter]:
    """Keep predictions on disk, since voxels are many and a fit reads them several times."""
    with (
        TemporaryDirectory(dir=scratch, prefix=".partial-") as folder,
        write_predictions(Path(folder) / "held_out.h5", classes=classes, files=[]) as writer,
    ):
        yield writer
