"""Opens a file of predictions in any supported format, and computes its metrics."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import h5py
import torch

from lightning_uq.data.event import SEMANTIC_CLASSES
from lightning_uq.data.event_files import Location
from lightning_uq.data.readers.containers import container_of, open_hdf5, wrap_read_errors
from lightning_uq.errors import InputError
from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.report.builder import PAGE, write_report
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.failure_files import output_folder, write_failures
from lightning_uq.results.failures.bins import By
from lightning_uq.results.failures.collector import FailureOptions, collect_failures
from lightning_uq.results.run_folder import RunResults
from lightning_uq.results.summary import Summariser
from lightning_uq.runtime.files import sole_writer, stamp_of
from lightning_uq.runtime.progress import progress
from lightning_uq.scoring.arrays import from_hdf5, from_npz
from lightning_uq.scoring.blocks import PredictionFile
from lightning_uq.scoring.spine import from_spine, is_spine
from lightning_uq.scoring.text import from_csv

_NO_EVENTS = (
    "The file has no `event` column, so each row counts as an event. If rows share events, as "
    "voxels do, the intervals are too narrow."
)

_log = logging.getLogger(__name__)


def score(
    file: Location,
    *,
    report: Location | None = None,
    by: By = None,
    mistakes: int | None = None,
    output: Location | None = None,
) -> dict[str, Any]:
    """Compute the metrics of the predictions in an HDF5, `.npz`, CSV or SPINE file, in blocks.

    Args:
        file: The predictions.
        report: A folder in which to write `report.html`, with the figures that apply.
        by: A column in whose bins to give each class's accuracy, calibration and coverage. It can
            also be a list of names, or a mapping from names to their edges.
        mistakes: How many of the most confident mistakes to list. By default it is 10 with `by`,
            `output` or `report`, and otherwise none.
        output: A folder in which to write those two, as CSV files and figures.

    Returns:
        `items`, the metric keys of `metrics.json`, and `unlabelled`, the rows that have no label.
        A file with weights also gives `summed_weight`, `effective_items` and `effective_events`.
        `by` has a list of rows for each name, and `mistakes` a row for each.
    """
    path, count, unlabelled = Path(file).expanduser(), 0, 0
    page = None if report is None else Path(report).expanduser() / PAGE
    before = stamp_of(page) if page else None
    folder = output_folder(output)
    options = FailureOptions.checked(by, mistakes, writes_files=bool(folder or page))
    with open_predictions(path) as source, collect_failures(source.classes, options) as failures:
        each_class = tuple(source.classes) == SEMANTIC_CLASSES
        standard = StandardMetrics(source.classes, each_class=each_class)
        summariser = None if report is None else Summariser(source.classes)
        with progress(label="scoring", unit="row", total=source.rows) as bar:
            for block in source.blocks:
                block.check(source.classes)
                rows = block.rows(count)
                probs, label, predicted = map(
                    torch.from_numpy, (rows.probs, rows.label, rows.predicted)
                )
                weight = None if rows.weight is None else torch.from_numpy(rows.weight)
                standard.update(
                    probs, label, predicted, weight, None if block.event is None else rows.event
                )
                if summariser:
                    summariser.add(rows)
                sets, scaled = block.prediction_set, block.calibrated_probs
                failures.add(rows, block.columns(), sets=sets, scaled=scaled, place=block.place)
                if failures.breakdown:
                    failures.breakdown.check_names()
                count += len(rows)
                unlabelled += int((rows.label < 0).sum())
                bar.update(len(rows))
        if not standard.items:
            needed = "a label" if unlabelled == count else "both a label and a weight above 0"
            raise InputError(
                f"none of its {count:,} rows has {needed}, so there is nothing to score"
            )
        found = failures.result(source.files)
    metrics = standard.compute() | {"unlabelled": unlabelled} | found
    if options.by and block.event is None:
        _log.warning(_NO_EVENTS)
    if options.by and block.prediction_set is None:
        _log.info("The file has no `prediction_set`, so there is no coverage. `evaluate` gives it.")
    if folder:
        write_failures(folder, found)
    if summariser and page:
        entry = Entry("scored", path.name, [RunResults(metrics, summariser.result() | found)])
        comparison = Comparison("predictions", str(path), {}, [entry])
        notes = [_NO_EVENTS] if block.event is None else []
        with sole_writer(page, before):
            _log.info(f"Wrote {write_report(page.parent, [comparison], notes=notes)}")
    return metrics


@contextmanager
def open_predictions(path: Path) -> Iterator[PredictionFile]:
    """Open a file of predictions. Any error in the `with` block is given the file's name."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file, such as a run's predictions.h5.")
    if path.suffix.lower() in (".root", ".parquet") and not h5py.is_hdf5(path):
        raise InputError(
            f"{path}: `score` reads HDF5, .npz and CSV, and not ROOT or Parquet. Save the table as "
            "CSV, or have `predict` write HDF5."
        )
    container = container_of(path)
    with wrap_read_errors(path), ExitStack() as stack:
        if container == "hdf5":
            file = stack.enter_context(open_hdf5(path))
            yield from_spine(file) if is_spine(file) else from_hdf5(file)
        elif container == "zip":
            yield from_npz(stack.enter_context(ZipFile(path)), stack)
        else:
            try:
                yield from_csv(stack.enter_context(path.open(encoding="utf-8-sig", newline="")))
            except UnicodeDecodeError as error:
                raise InputError(
                    "it is not HDF5, .npz or UTF-8 text. Save a table as CSV in UTF-8."
                ) from error
