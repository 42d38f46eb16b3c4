"""The tables of one selection, and that of the methods' pseudo-experiments."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.tables.report_table import Cell, ReportTable, plain_cell, simple_table

Result = Mapping[str, Any]

STUDY = "pseudo_experiments"
INTERVAL_TITLES = {
    "statistical": "statistical only",
    "with_simulation": "with the simulation's statistics",
    "full": "full",
}


def selection_tables(result: Result) -> list[ReportTable]:
    tables = [_budget(result), _yields(result), _shifts(result), _cuts(result)]
    return [each for each in [*tables, _calibration(result), _energies(result)] if each.rows]


def bin_titles(result: Result) -> list[str]:
    edges = result["bins"]
    return [f"{low:g}–{high:g}" for low, high in pairwise(edges)]


def budget_rows(result: Result) -> list[dict[str, Any]]:
    """A row for each source of error, and one for their total."""
    rows = []
    for source, covariance in result["covariance"].items():
        row = {"source": source, "selected": math.sqrt(max(np.sum(covariance), 0))}
        row |= {n: (result[f"{n}_budget"] or {}).get(source) for n in ("efficiency", "purity")}
        errors = np.sqrt(np.diagonal(covariance).clip(min=0)).tolist()
        rows.append(row | dict(zip(bin_titles(result), errors, strict=True)))
    return rows


def _table(
    name: str,
    title: str,
    caption: str,
    columns: Mapping[str, tuple[str, str]],
    rows: Sequence[Mapping[str, Any]],
) -> ReportTable:
    records = [{k: math.nan if row.get(k) is None else row[k] for k in columns} for row in rows]
    cells = [[plain_cell(record[k], columns[k][1]) for k in columns] for record in records]
    return ReportTable(name, title, caption, [each for each, _ in columns.values()], cells, records)


def _budget(result: Result) -> ReportTable:
    columns = {"source": ("Source", ""), "efficiency": ("Efficiency", ".2%")}
    columns |= {"purity": ("Purity", ".2%"), "selected": ("Selected", ".5g")}
    columns |= {title: (title, ".5g") for title in bin_titles(result)}
    values = {name: result[name] for name in ("efficiency", "purity", "selected")}
    values |= dict(zip(bin_titles(result), result["yields"], strict=True))
    caption = (
        f"The first row has the values, with yields in bins of {result['variable']}. The others "
        "have standard errors, which add in quadrature to the total. The statistical error takes "
        "the event as the unit. The model's is the spread among members or passes. A nuisance's is "
        "from the same events at ±1σ, less their noise."
    )
    rows = [{"source": "value"} | values, *budget_rows(result)]
    return _table("budget", "Error budget", caption, columns, rows)


def _yields(result: Result) -> ReportTable:
    names = {"yields": "Selected", "signal_yields": "Signal", "background_yields": "Background"}
    names = {k: title for k, title in (names | {"observed": "Observed"}).items() if result.get(k)}
    rows = [
        {"bin": title} | {name: result[name][place] for name in names}
        for place, title in enumerate(bin_titles(result))
    ]
    columns = {"bin": (result["variable"], "")} | {k: (v, ",.2f") for k, v in names.items()}
    caption = "Energies are in MeV. The first and last bin also hold what lies beyond them."
    return _table("yields", "Yields", caption, columns, rows)


def _shifts(result: Result) -> ReportTable:
    columns = {
        "nuisance": ("Nuisance", ""),
        "pull": ("Pull (σ)", "+g"),
        "measured": ("Measured change", "+.4g"),
        "noise": ("Its noise", ".3g"),
        "counted": ("Counted change", "+.4g"),
        "resolved": ("Resolved", ""),
    }
    rows = [row | {"resolved": "yes" if row["is_resolved"] else "no"} for row in result["shifts"]]
    caption = (
        "What each variation does to the number of selected interactions. The noise is from the "
        "events that changed. The signal's total, the background's total and the shape each count "
        "only if they stand out of it. A variation that is not resolved may still have an effect "
        "of the size of its noise, which more events would show."
    )
    return _table("variations", "Detector variations", caption, columns, rows)


def _cuts(result: Result) -> ReportTable:
    columns = {"selection": ("Selection", ""), "selected": ("Selected", ",.1f")}
    for name in ("efficiency", "purity"):
        title = name.capitalize()
        columns |= {name: (title, ".2%"), f"{name}_error": (f"{title}'s error", ".2%")}
    rows = [{"selection": "arg max"} | result["arg_max"]]
    rows += [{"selection": f"probability ≥ {row['cut']:g}"} | row for row in result["cuts"] or ()]
    caption = (
        "The usual selection, which takes each particle's likeliest class, and cuts on the "
        "probability of being signal. The errors are statistical."
    )
    return _table("cuts", "Arg max, or a cut on the probability", caption, columns, rows)


def _calibration(result: Result) -> ReportTable:
    columns = {"probability": ("Probability", ""), "low": ("From", "g"), "high": ("To", "g")}
    columns |= {"interactions": ("Interactions", ",.1f"), "expected": ("Summed", ",.2f")}
    columns |= {"signal": ("True signal", ",.2f"), "error": ("Error of the difference", ",.2f")}
    rows = [
        {"probability": title} | row
        for title, found in reliabilities(result)
        for row in found["bins"]
    ]
    caption = (
        "If the probability is calibrated, its sum in each range is the true signal there. The raw "
        "one takes the particles' mistakes as independent, and their energies as exact."
    )
    return _table("calibration", "Is the probability calibrated?", caption, columns, rows)


def reliabilities(result: Result) -> Iterator[tuple[str, Result]]:
    if result["reliability"]:
        yield "raw", result["raw_reliability"]
        if result["reliability"] != result["raw_reliability"]:
            yield "recalibrated", result["reliability"]


def _energies(result: Result) -> ReportTable:
    def interval(row: Result) -> str:
        if row["low"] is None or row["high"] is None:
            return "unbounded: too few held-out events"
        if row["contained"]:
            return f"× {row['low']:.3g} to {row['high']:.3g}"
        return f"{row['low']:+.0f} to {row['high']:+.0f} MeV"

    rows = [
        row | {"containment": "contained" if row["contained"] else "exits", "text": interval(row)}
        for row in result["energy_intervals"]
    ]
    columns = {"class": ("True class", ""), "containment": ("Containment", "")}
    columns |= {"text": ("True energy, from the reconstructed one", ""), "level": ("Level", ".0%")}
    columns |= {"events": ("Events here", ",.0f"), "coverage": ("Coverage here", ".1%")}
    caption = "Conformal intervals for a primary's kinetic energy, fitted on held-out events."
    return _table("energies", "Energies", caption, columns, rows)


def coverage_tables(comparison: Comparison) -> list[ReportTable]:
    rows = [(entry, row) for entry, study in comparison.studies(STUDY) for row in study["rows"]]
    columns = {
        "selection": ("Selection", ""),
        "events": ("Events", ",d"),
        "experiments": ("Experiments", ",d"),
        "detector_draws": ("Detectors", ",d"),
        "efficiency": ("Efficiency", ".1%"),
        "efficiency_error": ("Efficiency's error", ".1%"),
        "purity": ("Purity", ".1%"),
        "purity_error": ("Purity's error", ".1%"),
        "interval": ("Interval", ""),
        "coverage": ("Coverage", ".1%"),
        "coverage_error": ("Coverage's error", ".1%"),
        "width": ("Mean width", ".3f"),
        "bias": ("Bias", "+.3f"),
    }
    caption = (
        "How often the 68% interval of the signal strength holds the truth, for each method's "
        "first run. Each experiment builds its templates from a random half of the events, and its "
        "data from the other half, at a drawn signal strength and under a drawn detector. Of two "
        "methods that cover, that with the narrower interval measures better."
    )
    table = simple_table(STUDY, "Pseudo-experiments", caption, columns, rows)
    place = 1 + list(columns).index("interval")
    for cells in table.rows:
        cells[place] = Cell(INTERVAL_TITLES[cells[place].text])
    return [table] if rows else []
