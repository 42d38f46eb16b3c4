"""The tables of metrics, with their intervals."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import (
    FALSE_ALARMS,
    Difference,
    Estimate,
    difference,
    estimate,
    have_seeds,
    winner,
)
from lightning_uq.report.quantities import CLASS_SCORES, HEADLINE, QUANTITIES, quantity
from lightning_uq.report.tables.paper import TABLE_1
from lightning_uq.report.tables.report_table import Cell, ReportTable, gap_cell, number

_MARKS = (
    "The test allows for the events, the seeds and the number of comparisons: if the methods were "
    f"equal, the chance of any mark in the table would be under {FALSE_ALARMS:.0%}. "
    "A † in place of "
    "bold means that a method has one run, so the claim is about these networks and not methods."
)
_LEGEND = (
    "Each value is the mean over seeds, then its 68% interval from resampling the test events, "
    "then in round brackets the standard deviation over seeds. A calibration error is biased "
    "upwards, so its interval, in square brackets, is for the true error and may lie below it. "
    f"Bold marks a method that beats every other. {_MARKS}"
)
_PAPER_HEADINGS = ("Paper: accuracy", "Paper: AUROC", "Paper: W1", "Paper: ECE (%)")
_PAPER_NOTE = (
    " The paper's values (Koh, Mishra and Terao, arXiv:2302.03787) are from other data and other "
    "networks, so they are a guide and not a like-for-like comparison."
)


def _main_table(comparison: Comparison) -> ReportTable:
    title = "Accuracy, error detection and calibration"
    table = _metric_table(comparison, "table1", title, HEADLINE)
    for entry, row, record in zip(comparison.entries, table.rows, table.records, strict=True):
        record["idle"] = bool(entry.idle_note)
        if entry.idle_note:
            row[0] = Cell(f"{entry.title} (idle)")
            table.caption += f" {entry.idle_note}"
    if paper := TABLE_1.get(comparison.task):
        table.caption += _PAPER_NOTE
        table.headings += _PAPER_HEADINGS
        table.paper_columns = len(_PAPER_HEADINGS)
        for entry, row, record in zip(comparison.entries, table.rows, table.records, strict=True):
            for metric, value in zip_longest(HEADLINE, paper.get(entry.method, ())):
                more = 1 if metric == "accuracy" else 0
                row.append(Cell(quantity(metric).format(value, "", more) if value else "–"))
                record[f"paper_{metric}_other_data"] = value
            # The paper's table calls it an ECE. The column above keeps its released name.
            record["paper_ece_other_data"] = record["paper_ace_other_data"]
    return table


def metric_tables(comparison: Comparison) -> Iterator[ReportTable]:
    yield _main_table(comparison)
    if comparison.baseline and len(comparison.entries) > 1:
        yield _differences(comparison)
    others = [metric for metric in QUANTITIES if metric not in HEADLINE]
    yield _metric_table(comparison, "other_metrics", "The other metrics", others)
    for prefix, title in CLASS_SCORES.items():
        if metrics := [key for key in comparison.first.metrics if key.startswith(prefix)]:
            yield _metric_table(comparison, title.lower(), f"{title} of each class", metrics)


def _metric_table(
    comparison: Comparison, name: str, title: str, metrics: Sequence[str]
) -> ReportTable:
    best = {metric: winner(comparison.entries, metric, len(metrics)) for metric in metrics}
    has_seeds = have_seeds(comparison.entries)
    rows, records = [], []
    for entry in comparison.entries:
        found = {metric: estimate(entry, metric) for metric in metrics}
        cells = [_marked(found[m], m, best[m] is entry, has_seeds) for m in metrics]
        rows.append([Cell(entry.title), Cell(_runs(entry)), *cells])
        record = {"task": comparison.task, **comparison.settings, **entry.names}
        record["runs"] = len(entry.runs)
        for metric, each in found.items():
            record |= {metric: each.value, f"{metric}_low": each.low, f"{metric}_high": each.high}
            record[f"{metric}_std"] = each.spread
            record[f"{metric}_best"] = best[metric] is entry and has_seeds
            record[f"{metric}_best_networks"] = best[metric] is entry
        records.append(record)
    headings = ["Method", "Runs", *(quantity(metric).heading for metric in metrics)]
    return ReportTable(name, title, _LEGEND, headings, rows, records)


def against_baseline(comparison: Comparison, metric: str) -> dict[Entry, Difference]:
    """Each method less the deterministic one, judged as one column of the table of differences."""
    if not (baseline := comparison.baseline):
        return {}
    others = [entry for entry in comparison.entries if entry is not baseline]
    cells = len(others) * len(QUANTITIES)
    return {entry: difference(entry, baseline, metric, cells) for entry in others}


def _differences(comparison: Comparison) -> ReportTable:
    columns = {metric: against_baseline(comparison, metric) for metric in QUANTITIES}
    rows, records = [], []
    for entry in columns["accuracy"]:
        found = {metric: column[entry] for metric, column in columns.items()}
        cells = [gap_cell(each, QUANTITIES[metric]) for metric, each in found.items()]
        rows.append([Cell(entry.title), *cells])
        records += [
            entry.names
            | {"metric": metric, "difference": each.value, "low": each.low, "high": each.high}
            | {"error_with_seeds": each.error, "is_clear": each.is_clear}
            | {"networks_differ": each.networks_differ, "sign": each.sign}
            | {"chance_low": each.chance_low, "chance_high": each.chance_high}
            for metric, each in found.items()
        ]
    caption = (
        "Each method less the deterministic one, ± the standard error from the test events and the "
        "seeds. A difference is real, and bold, if it lies outside the range that chance gives. "
        "For a calibration error that range need not be centred on 0, as the two floors differ. "
    ) + _MARKS
    headings = ["Method", *(each.heading for each in QUANTITIES.values())]
    return ReportTable("differences", "Is the difference real?", caption, headings, rows, records)


def _marked(found: Estimate, metric: str, is_real: bool, has_seeds: bool) -> Cell:
    mark = "†" if is_real and not has_seeds else ""
    return number(found, quantity(metric), is_bold=is_real and has_seeds, mark=mark)


def _runs(entry: Entry) -> str:
    members = entry.runs[0].metrics.get("members", 1)
    return f"{len(entry.runs)} × {members} members" if members > 1 else str(len(entry.runs))
