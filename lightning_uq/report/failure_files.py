"""Writes the results of `--by` and `--mistakes` as CSV files and figures, with no page."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_uq.errors import InputError
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.drawing import draw_figure
from lightning_uq.results.run_folder import RunResults
from lightning_uq.runtime.files import atomic
from lightning_uq.runtime.spreadsheet import as_csv

_log = logging.getLogger(__name__)


def output_folder(output: str | os.PathLike[str] | None) -> Path | None:
    """Check `--output` before the work starts."""
    folder = None if output is None else Path(output).expanduser()
    if folder and (folder.is_file() or folder.suffix.lower() in (".csv", ".png", ".pdf")):
        raise InputError(f"--output is a folder for several files, and {folder} names a file")
    return folder


def write_failures(folder: Path, found: Mapping[str, Any]) -> None:
    """Write `mistakes.csv`, and `by_NAME` as CSV, PNG and PDF, of those that `found` has."""
    files = {}
    if "mistakes" in found:
        no_rows = "label,predicted,confidence,label_probability\r\n"
        text = as_csv(found["mistakes"]) if found["mistakes"] else no_rows
        files["mistakes.csv"] = text.encode()
    if "by" in found:
        # Imported here, since it loads matplotlib.
        from lightning_uq.report.figures.failures import by_variable

        entry = Entry("scored", "", [RunResults({}, dict(found))])
        for figure in draw_figure((Comparison("", "", {}, [entry]), by_variable)):
            files |= {f"{figure.name}.{suffix}": each for suffix, each in figure.files.items()}
    for name, content in files.items():
        with atomic(folder / name) as draft:
            draft.write_bytes(content)
    _log.info(f"Wrote {', '.join(files) or 'nothing'} in {folder}")
