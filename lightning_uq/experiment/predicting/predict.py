"""`predict`: writes a finished run's predictions for new events, a batch at a time."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from lightning_uq.calibration.fitted import ESTIMATE
from lightning_uq.data.event_files import Location, locations_of
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.calibration import warn_of
from lightning_uq.experiment.evaluation.finished_run import (
    CONFORMAL_KEYS,
    DETECTOR_KEYS,
    as_run,
    calibration_for,
    note_calibration,
    retest_config,
)
from lightning_uq.experiment.evaluation.prior import prepare_prior
from lightning_uq.experiment.evaluation.streams import Stream, open_stream
from lightning_uq.experiment.launch.rank_group import on_devices, starts_global_zero
from lightning_uq.experiment.predicting.inputs import record_inputs
from lightning_uq.experiment.predicting.output_folder import (
    Outcome,
    parse_shard,
    plan_jobs,
    run_jobs,
)
from lightning_uq.experiment.predicting.predictor import Predictor, Written, log_findings
from lightning_uq.experiment.runs import Run, load_novelty
from lightning_uq.results.prediction_formats import FORMAT_OF_SUFFIX, FORMATS, read_attributes
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import sole_writer, stamp_of
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import cache_folder

_NOT_WRITTEN = (".tsv", ".txt", ".json", ".npy", ".npz", ".xlsx", ".gz", ".pkl", ".feather")

_log = logging.getLogger(__name__)


def predict(
    run: Run | Location,
    path: Location | Sequence[Location],
    output: Location,
    overrides: Iterable[str] = (),
    *,
    format: str | None = None,
    shard: str | tuple[int, int] | None = None,
) -> int:
    """Write a run's predictions for every event of some files, labelled or not.

    Args:
        run: A finished run, or its folder.
        path: A file, folder, glob or list of these.
        output: One file for all rows, which replaces only a predictions file. Or a folder, which
            exists or ends in `/`, for one file an input. There, finished outputs are skipped.
        overrides: Test-time settings, as `key=value`.
        format: `h5`, `root`, `parquet` or `csv`. By default a file's suffix says, or it is `h5`.
        shard: `I/N`, to do only every Nth input from the Ith on. It needs an output folder.

    Returns:
        The number of rows written, one for each item.

    Raises:
        InputError: For a bad input. With an output folder, only once the others are done.
    """
    is_folder = os.fspath(output).endswith(("/", os.sep)) or Path(output).expanduser().is_dir()
    output = Path(output).expanduser()
    before, format = stamp_of(output), _format_of(output, format, is_folder=is_folder)
    part = (0, 1) if shard is None else parse_shard(shard)
    _check_output(output, is_folder=is_folder, is_sharded=shard is not None)
    run = as_run(run)
    config = _config(run, overrides)
    source = TASKS[config.task].source(config, cache_folder(config))
    if is_folder:
        if config.prior.shares == ESTIMATE and part[1] > 1:
            raise InputError(
                "prior.shares=estimate reads all the inputs, which no shard does. Run it once "
                "without --shard, on all of them or on a random part with another output. It "
                "prints the prior.shares=[…] to give to every shard."
            )
        outcome = Outcome()
        jobs, others = plan_jobs(source, locations_of(path), output, format, part, outcome)
        return on_devices(config, run_jobs, run, jobs, format, outcome).conclude(others)
    paths = source.find(locations_of(path))
    _check_replaceable(output, paths)
    stream = open_stream(source, paths)
    with sole_writer(output, before) if starts_global_zero(config) else nullcontext():
        written = on_devices(config, _write_one, run, stream, output, format)
    log_findings(written.warnings, format_notes(written.notes))
    return written.rows


def _config(run: Run, overrides: Iterable[str]) -> Config:
    changes = parse_overrides(overrides)
    if "data.path" in changes:
        raise InputError("name the files to predict after the run, and not as data.path")
    free = ("calibration.", "duq.centre", "prior.", "detector.draws")
    changes = {"data.path": None, "launch.threads": 0} | changes
    config = retest_config(run, changes, (*free, *DETECTOR_KEYS, *CONFORMAL_KEYS))
    calibration = calibration_for(run, config)
    prepare_prior(config, run, calibration)
    if calibration:
        note_calibration(run, config)
        warn_of(calibration, config)
    else:
        _log.info("Note: this run has no calibration to apply. `calibrate` gives it one.")
    if not load_novelty(run):
        _log.info("Note: this run has no reference set, so no novelty_p. `calibrate` gives it one.")
    return config


def _write_one(config: Config, run: Run, stream: Stream, output: Path, format: str) -> Written:
    inputs = record_inputs(stream.paths, stream.linked) if ranks.is_global_zero() else ""
    predictor = Predictor(config, run)
    predictor.fit_prior(lambda: [predictor.unlabelled_items(stream)])
    return predictor.write(stream, output, format, inputs)


def _format_of(output: Path, asked: str | None, *, is_folder: bool) -> str:
    suffix = "" if is_folder else output.suffix.lower()
    by_suffix, listed = FORMAT_OF_SUFFIX.get(suffix), ", ".join(FORMATS)
    if asked is None:
        if suffix in _NOT_WRITTEN:
            _log.warning(f"{output} will be an HDF5 file, in spite of its name. Formats: {listed}.")
        return by_suffix or "h5"
    if not (format := FORMAT_OF_SUFFIX.get("." + asked.lower().removeprefix("."))):
        raise InputError(f"the format must be one of {listed}, not {asked}")
    if by_suffix not in (None, format):
        raise InputError(f"the format is {format}, but the output is {output}. Make them agree.")
    return format


def _check_output(output: Path, *, is_folder: bool, is_sharded: bool) -> None:
    if is_sharded and not is_folder:
        raise InputError(f"shards need a folder as their output. End its name in /, as {output}/")
    if is_folder and output.exists() and not output.is_dir():
        raise InputError(f"the output {output}/ is a file. Remove it, or choose another output.")
    if ((output if is_folder else output.parent) / "run.json").exists():
        raise InputError(f"{output} is inside a run's folder, which stays as it is. Go elsewhere.")


def _check_replaceable(output: Path, inputs: Sequence[Path]) -> None:
    if not output.exists():
        return
    if any(output.samefile(path) for path in inputs):
        raise InputError(f"the output {output} is also an input. Choose another output.")
    if not read_attributes(output):
        raise InputError(f"{output} exists already. Remove it, or choose another output.")
