"""The differences between two sweeps that were tested on the same events."""

from collections.abc import Iterator, Sequence

import numpy as np

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import FALSE_ALARMS, difference
from lightning_uq.report.quantities import QUANTITIES
from lightning_uq.report.tables.report_table import Cell, ReportTable, gap_cell

_CAPTION = (
    "± is the standard error from the seeds, and from the same resamples of the same test events. "
    "A difference is real, and bold, if it lies outside the range that chance gives. With no real "
    f"one, the chance of any mark is under {FALSE_ALARMS:.0%}. "
    "A † in its place means that a side has one run, so these networks differ, as two seeds may."
)


def paired_findings(comparison: Comparison) -> Iterator[str]:
    """Say with which other comparison this one is paired, or why with none."""
    if comparison.unpaired:
        yield comparison.unpaired
    if reference := comparison.reference:
        yield (
            f"Its test events are the same as those of ({reference.title}), so the two have paired "
            f"differences.{_other_items(comparison, reference)}"
        )


def paired_tables(comparison: Comparison) -> Iterator[ReportTable]:
    if reference := comparison.reference:
        caption = (
            f"Each method here less its counterpart in ({reference.title}). {_CAPTION}"
            f"{_other_items(comparison, reference)}"
        )
        sweeps = {"sweep": comparison.title, "less_sweep": reference.title}
        yield _table("paired", "between sweeps", caption, comparison.pairs, sweeps)
    # Sweeps that differ only in a method's own settings make one comparison.
    firsts = {entry.method: entry for entry in reversed(comparison.entries)}
    if pairs := [
        (entry, firsts[entry.method])
        for entry in comparison.entries
        if entry.settings != firsts[entry.method].settings
    ]:
        caption = f"Each method less itself with other settings. {_CAPTION}"
        yield _table("paired_settings", "between a method's settings", caption, pairs, {})


def _table(
    name: str,
    between: str,
    caption: str,
    pairs: Sequence[tuple[Entry, Entry]],
    sweeps: dict[str, str],
) -> ReportTable:
    rows, records = [], []
    for entry, other in pairs:
        row = [Cell(entry.title), Cell(other.title)]
        for metric, shown in QUANTITIES.items():
            gap = difference(entry, other, metric, len(pairs) * len(QUANTITIES))
            row.append(gap_cell(gap, shown))
            records.append(
                entry.names
                | {"less": other.title, **sweeps}
                | {"metric": metric, "difference": gap.value, "low": gap.low, "high": gap.high}
                | {"error_with_seeds": gap.error, "is_clear": gap.is_clear}
                | {"networks_differ": gap.networks_differ, "sign": gap.sign}
                | {"chance_low": gap.chance_low, "chance_high": gap.chance_high}
            )
        rows.append(row)
    headings = ["Method", "Less", *(each.heading for each in QUANTITIES.values())]
    return ReportTable(name, f"Paired differences {between}", caption, headings, rows, records)


def _other_items(comparison: Comparison, reference: Comparison) -> str:
    ours, theirs = (np.sum(each.first.summary["confusion"], 1) for each in (comparison, reference))
    if np.allclose(ours, theirs, rtol=1e-5, atol=0):
        return ""
    here, there = (each.first.metrics["items"] for each in (comparison, reference))
    return (
        f" But they score other items of those events, {here:,} against {there:,}, which is part "
        "of any difference."
    )
