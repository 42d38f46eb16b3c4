"""The tables of calibration: its test, the scalings, and the prediction sets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from lightning_uq.calibration.conformal import events_needed
from lightning_uq.calibration.fitted import HIGHER_LEVELS
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import (
    FALSE_ALARMS,
    Estimate,
    calibration_error,
    estimate,
    is_miscalibrated,
)
from lightning_uq.report.quantities import QUANTITIES, Quantity
from lightning_uq.report.tables.report_table import (
    Cell,
    ReportTable,
    means,
    number,
    plain_cell,
    with_error,
)
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS

_SCALINGS = ("temperature", "vector")
_SMALLEST_P_SHOWN = 0.001
_KINDS = {
    "lac": "LAC",
    "aps": "APS",
    "lac_per_class": "LAC, per class",
    "aps_per_class": "APS, per class",
}


def calibration_tables(comparison: Comparison) -> Iterator[ReportTable]:
    yield _tests(comparison)
    if entries := [entry for entry in comparison.entries if scaled(entry)]:
        yield _scaling(entries)
        yield _sets(comparison, entries)


@lru_cache(maxsize=64)
def scaled(entry: Entry, scaling: str = "temperature") -> Entry | None:
    """The same runs after a scaling, if they all have it. Early runs did not resample `vector`."""
    runs = []
    for run in entry.runs:
        if scaling not in run.metrics or scaling not in (record := run.calibration() or {}):
            return None
        runs.append(
            replace(run, metrics=run.metrics | run.metrics[scaling], summary=record[scaling])
        )
    return replace(entry, runs=runs)


def miscalibrated(comparison: Comparison) -> dict[tuple[Entry, str], list[str]]:
    """For each entry and each scaling or "none", the calibration errors that fail the test."""
    found = _before_and_after(comparison)
    tests = len(found) * len(CALIBRATION_ERRORS)
    return {
        key: [metric for metric in CALIBRATION_ERRORS if is_miscalibrated(each, metric, tests)]
        for key, each in found.items()
    }


def _before_and_after(comparison: Comparison) -> dict[tuple[Entry, str], Entry]:
    found = {}
    for entry in comparison.entries:
        found[entry, "none"] = entry
        found |= {(entry, name): after for name in _SCALINGS if (after := scaled(entry, name))}
    return found


def _tests(comparison: Comparison) -> ReportTable:
    failed, rows, records = miscalibrated(comparison), [], []
    for (entry, scaling), tested in _before_and_after(comparison).items():
        cells = [Cell(entry.title), Cell(scaling)]
        for metric in CALIBRATION_ERRORS:
            shown, found = QUANTITIES[metric], estimate(tested, metric)
            error, fails = calibration_error(tested, metric), metric in failed[entry, scaling]
            floor, p_value = (error.floor, error.p_value) if error else (math.nan, math.nan)
            chance = f"<{_SMALLEST_P_SHOWN}" if p_value < _SMALLEST_P_SHOWN else f"{p_value:.3f}"
            test = [Cell(shown.format(floor)), Cell(chance, is_bold=fails)]
            cells += [number(found, shown), *(test if error else [Cell("–")] * 2)]
            records.append(
                entry.names
                | {"scaling": scaling, "metric": metric, "value": found.value}
                | {"low": found.low, "high": found.high, "floor": floor, "p_value": p_value}
                | {"is_miscalibrated": fails if error else None}
            )
        rows.append(cells)
    headings = ["Method", "Scaling"]
    for metric in CALIBRATION_ERRORS:
        name = QUANTITIES[metric].name
        headings += [f"{name} (%)", f"{name} floor (%)", f"{name} p-value"]
    caption = (
        "Each measured error, with the 68% interval of the true one. The floor is what a "
        "calibrated model with the same probabilities would show on these events, and p the "
        "chance that it shows as much as was measured. Bold marks networks that are not "
        "calibrated. If all were calibrated, the chance of any bold value would be under "
        f"{FALSE_ALARMS:.0%}. "
        "The others may be miscalibrated by as much as their intervals allow. The interval of a "
        "large marginal ACE can lie too low, if the classes are about equally common."
    )
    return ReportTable("calibration_test", "Is it calibrated?", caption, headings, rows, records)


def _scaling(entries: Sequence[Entry]) -> ReportTable:
    rows, records = [], []
    for entry in entries:
        temperature = means([run.metrics["temperature"] for run in entry.runs])["value"]
        cells = [Cell(entry.title), Cell(f"{temperature:.2f}")]
        record = entry.names | {"temperature": temperature}
        shown = [(metric, name) for metric in ("ace", "nll") for name in ("", *_SCALINGS)]
        for metric, scaling in [*shown, ("accuracy", "vector")]:
            if after := scaled(entry, scaling) if scaling else entry:
                found = estimate(after, metric)
            else:
                found = Estimate(means([run.metrics[scaling] for run in entry.runs])[metric])
            cells.append(number(found, QUANTITIES[metric]))
            key = f"{metric}_{scaling}" if scaling else metric
            record |= {key: found.value, f"{key}_low": found.low, f"{key}_high": found.high}
        rows.append(cells)
        records.append(record)
    headings = ["Method", "Temperature"]
    for name, unit in (("ACE", "%"), ("NLL", "nats")):
        headings += [f"{name} ({unit})", *(f"{name} after {s} scaling ({unit})" for s in _SCALINGS)]
    headings.append("Accuracy after vector scaling")
    caption = (
        "Each scaling is fitted on held-out events and applied to the test events. A temperature "
        "above 1 softens an overconfident model, and changes no answer. Intervals and brackets "
        "are as in the table of accuracy, and leave out the error of the fit itself."
    )
    return ReportTable("scaling", "Before and after scaling", caption, headings, rows, records)


def _sets(comparison: Comparison, entries: Sequence[Entry]) -> ReportTable:
    accuracy = max(entry.values("accuracy").mean() for entry in entries)
    higher = next((level for level in HIGHER_LEVELS if level > accuracy), None)
    rows, records = [], []
    notes: dict[str, None] = {}
    for entry in entries:
        by_level: dict[float, list[dict[str, Any]]] = {}
        for saved in filter(None, (run.calibration() for run in entry.runs)):
            fit = saved["fit"]
            notes |= dict.fromkeys(fit["notes"])
            by_level.setdefault(fit["level"], []).append(saved["sets"])
            if fit["level"] > accuracy:
                continue
            if higher and (sets := saved.get("higher_sets", {}).get(str(higher))):
                by_level.setdefault(higher, []).append(sets)
                if None in fit["higher_sets"][str(higher)]["lac_per_class"]["thresholds"]:
                    note = f"At {higher:g}, a class with too few events is in every per-class set"
                    notes[note] = None
            else:
                notes[_why_no_higher_sets(higher, fit.get("events_by_weight") or fit["events"])] = (
                    None
                )
        for level, alike in sorted(by_level.items()):
            for kind, name in _KINDS.items():
                if results := [each[kind] for each in alike if kind in each]:
                    found = {"sets": name, "level": level} | _mean_sets(results, comparison.classes)
                    rows.append([Cell(entry.title), *_set_cells(found, comparison.classes)])
                    records.append(entry.names | found)
    headings = [
        *("Method", "Sets", "Level", "Coverage", "Worst class", "Its coverage"),
        *("Size", "Empty", "Several classes", *comparison.classes),
    ]
    caption = (
        "Coverage is the share of an event's items whose set holds the true class, as a mean over "
        "test events and seeds, and on the right for each true class. Its 68% interval is from one "
        "run's test events, so it is conservative for several. The guarantee is for the mean over "
        "calibration events too, so one run can fall below the level, and only per-class sets "
        "extend it to the worst class. At a level below the accuracy some sets are empty and few "
        "hold several classes. The table then adds a higher level, if the events allow one. "
        "With LAC the empty sets are the "
        "least confident items. With APS they fall at random, most often on confident items, and "
        "are no sign of doubt. "
    ) + " ".join(f"{note}." for note in notes)
    return ReportTable("conformal", "Prediction sets", caption.strip(), headings, rows, records)


def _why_no_higher_sets(level: float | None, events: float) -> str:
    if level is None:
        return "For sets at a level above this accuracy, give `calibrate` a conformal.level"
    if events < events_needed(level):
        return (
            f"{events:,.0f} events are too few for sets above the accuracy, at {level:g}, which "
            f"need {events_needed(level)}"
        )
    return f"Runs of an earlier release have no sets at {level:g} until `calibrate` is run on them"


def _mean_sets(results: Sequence[dict[str, Any]], classes: Sequence[str]) -> dict[str, Any]:
    """The mean over runs, with the worst class. What an early run did not store is NaN."""
    keys = ["coverage", "coverage_error", "size", "empty", "several"]
    keys += [f"{kind}_{name}" for kind in ("coverage", "error") for name in classes]
    mean = means([{key: each.get(key) for key in keys} for each in results])
    present = [name for name in classes if not math.isnan(mean[f"coverage_{name}"])]
    worst = min(present or classes, key=lambda name: mean[f"coverage_{name}"])
    return mean | {
        "worst_class": worst,
        "worst_coverage": mean[f"coverage_{worst}"],
        "worst_coverage_error": mean[f"error_{worst}"],
    }


def _set_cells(found: dict[str, Any], classes: Sequence[str]) -> list[Cell]:
    def coverage(key: str) -> Cell:
        return number(with_error(found[key], found[f"{key}_error"]), Quantity("Coverage", 1))

    styles = {"size": ".2f", "empty": ".1%", "several": ".1%"}
    styles |= {f"coverage_{name}": ".3f" for name in classes}
    return [
        *(Cell(found["sets"]), Cell(f"{found['level']:g}"), coverage("coverage")),
        *(Cell(found["worst_class"]), coverage("worst_coverage")),
        *(plain_cell(found[key], style) for key, style in styles.items()),
    ]
