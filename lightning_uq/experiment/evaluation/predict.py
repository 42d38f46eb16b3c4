"""`predict`: a finished run's answers for new events, streamed from their files to another."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.calibration.fitted import Calibration, event_noise
from lightning_uq.data.event_files import Location, locations_of
from lightning_uq.data.readers.containers import check_replaceable
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.builders import build_source
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import warn_of
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    as_run,
    calibration_for,
    retest_config,
)
from lightning_uq.experiment.evaluation.inference import BatchPrediction, infer
from lightning_uq.experiment.evaluation.streams import open_stream
from lightning_uq.experiment.launch.rank_group import on_devices
from lightning_uq.experiment.runs import Run, data_record, load_model
from lightning_uq.prediction import FORMAT, write_predictions
from lightning_uq.runtime import ranks
from lightning_uq.tasks import TASKS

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
    run, changes, output = as_run(run), parse_overrides(overrides), Path(output).expanduser()
    if "data.path" in changes:
        raise InputError("name the files to predict after the run, and not as data.path")
    free = ("calibration.", "duq.centre", *CONFORMAL_KEYS)
    config = retest_config(run, {"data.path": None, "launch.threads": 0} | changes, free)
    source = build_source(config)
    paths = source.find(locations_of(path))
    check_replaceable(output, paths, "format", FORMAT)
    if output.with_name("run.json").exists():
        raise InputError(f"{output} is inside a run's folder, which stays as it is. Go elsewhere.")
    if calibration := calibration_for(run, config):
        warn_of(calibration, config)
    else:
        _log.info("Note: this run has no calibration to apply. `calibrate` gives it one.")
    return on_devices(config, _predict, run, open_stream(source, paths), output)


def _predict(config: Config, run: Run, stream: Any, output: Path) -> int:
    calibration, rows, unknown = calibration_for(run, config), 0, 0
    batches = stream.batches(config, data_record(run))
    writing = write_predictions(output, classes=TASKS[config.task].classes, files=stream.paths)
    with writing if ranks.is_global_zero() else nullcontext() as writer:
        if writer and calibration:
            writer.file.attrs.update(
                scaling=config.calibration.scaling,
                set_kind=config.conformal.kind,
                set_level=calibration.level,
                set_guaranteed=calibration.guaranteed,
            )
        for answers in infer(config, load_model(run), batches, with_significance=True):
            assert writer
            calibrated = _calibrated(answers, calibration, config) if calibration else {}
            writer.append(answers.prediction, **answers.columns(stream.locate), **calibrated)
            rows += len(answers.label)
            if "significance" in answers.prediction.extras:
                unknown += int(answers.prediction.extras["significance"].isnan().sum())
    if unknown:
        _log.warning(
            f"The significance of {unknown:,} rows is NaN, since their passes were too many to "
            "hold at once. Lower data.test_batch_size, or the passes."
        )
    return ranks.broadcast(rows)


def _calibrated(
    answers: BatchPrediction, calibration: Calibration, config: Config
) -> dict[str, np.ndarray]:
    probs, sets = answers.prediction.probs.numpy(), calibration.sets[config.conformal.kind]
    return {
        "calibrated_probs": calibration.scalings[config.calibration.scaling](probs),
        "prediction_set": sets(probs, event_noise(answers.event)),
    }
