"""Writes `report.html`, and the folder of its tables and figures, from saved results."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lightning_uq.errors import InputError
from lightning_uq.report.comparison import Comparison, compare
from lightning_uq.report.drawing import draw
from lightning_uq.report.findings import answers, findings
from lightning_uq.report.findings.advice import choice_table
from lightning_uq.report.page import Section, render
from lightning_uq.report.quantities import item_noun
from lightning_uq.report.selection.tables import coverage_tables
from lightning_uq.report.tables.calibration import calibration_tables
from lightning_uq.report.tables.failures import failure_tables
from lightning_uq.report.tables.metrics import metric_tables
from lightning_uq.report.tables.paired import paired_tables
from lightning_uq.report.tables.results_table import results_table
from lightning_uq.report.tables.studies import study_tables
from lightning_uq.report.tables.usage import usage_tables
from lightning_uq.results.curves import TARGET_ACCURACY
from lightning_uq.results.run_folder import MANIFEST, find_runs
from lightning_uq.runtime.files import atomic, read_json, write_json, write_text
from lightning_uq.runtime.spreadsheet import as_csv

PAGE = "report.html"

_FILES = "report"
_WRITTEN = ".written.json"
_MOST_DRAWN, _MOST_SHOWN, _MOST_METHODS_DRAWN = 4, 40, 32

_log = logging.getLogger(__name__)


def report(folder: str | os.PathLike[str], *, target_accuracy: float = TARGET_ACCURACY) -> Path:
    """Write `report.html` and the folder `report` for all runs under a folder.

    Args:
        folder: A sweep's output, or a folder that holds several.
        target_accuracy: What the cut on the entropy is chosen to reach, as a fraction.

    Returns:
        The page's path.
    """
    folder = Path(folder).expanduser()
    if not 0 < target_accuracy <= 1:
        raise InputError(f"the target accuracy is a fraction such as 0.99, not {target_accuracy:g}")
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give a sweep's output, such as runs/mpv.")
    found = find_runs(folder)
    if not found.runs and not found.missing:
        raise InputError(f"{folder} holds no runs. Give a sweep's output, such as runs/mpv.")
    if found.missing:
        _log.warning(
            f"The report is partial. Runs missing, as its page lists: {len(found.missing)}"
        )
    comparisons = compare(found.runs)
    # A sweep's own table stays as the sweep wrote it.
    if comparisons and not all((folder / name).exists() for name in (MANIFEST, "results.csv")):
        replace(results_table(comparisons, folder), missing_runs=len(found.missing)).save()
    return write_report(folder, comparisons, found.missing, target_accuracy)


def write_report(
    folder: Path,
    comparisons: Sequence[Comparison],
    missing: Sequence[str] = (),
    target_accuracy: float = TARGET_ACCURACY,
    notes: Sequence[str] = (),
) -> Path:
    sections, seen = [], Counter[str]()
    for each in comparisons:
        task = re.sub(r"\W+", "_", each.task, flags=re.ASCII)[:40]
        seen[task] += 1
        slug = task if seen[task] == 1 else f"{task}-{seen[task]}"
        tables = [*metric_tables(each), *calibration_tables(each), *study_tables(each)]
        tables += usage_tables(each, target_accuracy)
        tables += [*paired_tables(each), *failure_tables(each)]
        tables += coverage_tables(each)
        if len(each.entries) > 1:
            tables.append(choice_table(each))
        for table in tables:
            table.use_noun(item_noun(each.task))
            if missing:
                table.mark_partial(len(missing))
        sections.append(Section(each, slug, list(findings(each)), tables, answers=answers(each)))
    drawn = [s for s in sections if len(s.comparison.entries) <= _MOST_METHODS_DRAWN][:_MOST_DRAWN]
    for section, figures in zip(drawn, draw([s.comparison for s in drawn]), strict=True):
        section.figures = figures
    if len(drawn) < len(sections):
        notes = [
            *notes,
            f"Of the {len(sections)} comparisons here, {len(drawn)} have figures and "
            f"{min(len(sections), _MOST_SHOWN)} are on this page. The tables of all are in the "
            f"folder {_FILES}. To draw another, sweep it alone, which trains nothing.",
        ]
    return write_sections(folder, sections, missing, notes)


def write_sections(
    folder: Path,
    sections: Sequence[Section],
    missing: Sequence[str],
    notes: Sequence[str],
) -> Path:
    _replace_files(folder / _FILES, dict(_files(sections)))
    write_text(folder / PAGE, render(sections[:_MOST_SHOWN], missing, notes))
    return folder / PAGE


def _files(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    if sections:
        for suffix in ("md", "tex"):
            yield f"table1.{suffix}", b"\n".join(s.parts[0].files[suffix] for s in sections)
        yield "table1.csv", as_csv(row for s in sections for row in s.tables[0].records).encode()
    for section in sections:
        for part in section.parts:
            for suffix, content in part.files.items():
                yield f"{section.slug}/{part.name}.{suffix}", content


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files, and delete stale ones from an earlier report. A user's own files stay."""
    earlier = read_json(folder / _WRITTEN) if (folder / _WRITTEN).exists() else []
    write_json(folder / _WRITTEN, sorted({*earlier, *files}))
    for name, content in files.items():
        with atomic(folder / name) as draft:
            draft.write_bytes(content)
    for path in list(folder.rglob("*.*")):
        if (name := path.relative_to(folder).as_posix()) in earlier and name not in files:
            path.unlink()
    write_json(folder / _WRITTEN, sorted(files))
