"""The tables of metrics, with their intervals."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import CLEAR_SIGMAS, difference, estimate, winner
from lightning_uq.report.quantities import CLASS_SCORES, HEADLINE, QUANTITIES, quantity
from lightning_uq.report.tables.paper import TABLE_1
from lightning_uq.report.tables.report_table import Cell, ReportTable, number

_LEGEND = (
    "Each value is the mean over seeds, then the reach of its 68% interval from resampling the "
    "test events, then in brackets the standard deviation over seeds. Bold marks a method that "
    f"beats every other by over {CLEAR_SIGMAS} standard errors, on the same resamples and with "
    "the seeds' error included."
)
_PAPER_HEADINGS = ("Paper: accuracy", "Paper: AUROC", "Paper: W1", "Paper: ECE (%)")
_PAPER_NOTE = (
    " The paper's values (Koh, Mishra and Terao, arXiv:2302.03787) are from other data and other "
    "networks, so they are a guide and not a like-for-like comparison."
)


def _main_table(comparison: Comparison) -> ReportTable:
    title = "Accuracy, error detection and calibration"
    table = _metric_table(comparison, "table1", title, HEADLINE)
    if paper := TABLE_1.get(comparison.task):
        table.caption += _PAPER_NOTE
        table.headings += _PAPER_HEADINGS
        table.paper_columns = len(_PAPER_HEADINGS)
        for entry, row, record in zip(comparison.entries, table.rows, table.records, strict=True):
            for metric, value in zip_longest(HEADLINE, paper.get(entry.method, ())):
                more = 1 if metric == "accuracy" else 0
                row.append(Cell(quantity(metric).format(value, "", more) if value else "–"))
                record[f"paper_{metric}_other_data"] = value
    return table


def metric_tables(comparison: Comparison) -> Iterator[ReportTable]:
    yield _main_table(comparison)
    if (baseline := comparison.baseline) and len(comparison.entries) > 1:
        yield _differences(comparison, baseline)
    others = [metric for metric in QUANTITIES if metric not in HEADLINE]
    yield _metric_table(comparison, "other_metrics", "The other metrics", others)
    for prefix, title in CLASS_SCORES.items():
        if metrics := [key for key in comparison.first.metrics if key.startswith(prefix)]:
            yield _metric_table(comparison, title.lower(), f"{title} of each class", metrics)


def _metric_table(
    comparison: Comparison, name: str, title: str, metrics: Sequence[str]
) -> ReportTable:
    best = {metric: winner(comparison.entries, metric) for metric in metrics}
    rows, records = [], []
    for entry in comparison.entries:
        found = {metric: estimate(entry, metric) for metric in metrics}
        cells = [number(found[m], quantity(m), is_bold=best[m] is entry) for m in metrics]
        rows.append([Cell(entry.title), Cell(_runs(entry)), *cells])
        record = {"task": comparison.task, **comparison.settings, **entry.names}
        record["runs"] = len(entry.runs)
        for metric, each in found.items():
            record |= {metric: each.value, f"{metric}_low": each.low, f"{metric}_high": each.high}
            record |= {f"{metric}_std": each.spread, f"{metric}_best": best[metric] is entry}
        records.append(record)
    headings = ["Method", "Runs", *(quantity(metric).heading for metric in metrics)]
    return ReportTable(name, title, _LEGEND, headings, rows, records)


def _differences(comparison: Comparison, baseline: Entry) -> ReportTable:
    rows, records = [], []
    for entry in comparison.entries:
        if entry is not baseline:
            found = {metric: difference(entry, baseline, metric) for metric in QUANTITIES}
            cells = [number(d, quantity(m), is_bold=d.is_clear, sign="+") for m, d in found.items()]
            rows.append([Cell(entry.title), *cells])
            records += [
                entry.names
                | {"metric": metric, "difference": each.value, "low": each.low, "high": each.high}
                | {"error_with_seeds": each.error, "is_clear": each.is_clear}
                for metric, each in found.items()
            ]
    caption = (
        "Each method less the deterministic one, with the 68% interval from the same resamples of "
        f"the events. Bold marks a difference, for better or worse, of over {CLEAR_SIGMAS} "
        "standard errors with the seeds' error included."
    )
    headings = ["Method", *(each.heading for each in QUANTITIES.values())]
    return ReportTable("differences", "Is the difference real?", caption, headings, rows, records)


def _runs(entry: Entry) -> str:
    members = entry.runs[0].metrics.get("members", 1)
    return f"{len(entry.runs)} × {members} members" if members > 1 else str(len(entry.runs))
