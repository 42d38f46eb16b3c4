"""The tables of what is fitted after training: scalings, and prediction sets."""

from collections.abc import Iterator
from dataclasses import replace

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import Estimate, difference, estimate
from lightning_uq.report.quantities import QUANTITIES
from lightning_uq.report.tables.report_table import Cell, ReportTable, means, number, simple_table

_KINDS = {
    "lac": "LAC",
    "aps": "APS",
    "lac_per_class": "LAC, per class",
    "aps_per_class": "APS, per class",
}


def calibration_tables(comparison: Comparison) -> Iterator[ReportTable]:
    if scaled_entries := {entry: after for entry in comparison.entries if (after := scaled(entry))}:
        yield _scaling(scaled_entries)
        yield _sets(comparison, list(scaled_entries))


def scaled(entry: Entry) -> Entry | None:
    """The same runs after temperature scaling, if they all have one."""
    runs = []
    for run in entry.runs:
        if "temperature" not in run.metrics or not (record := run.calibration()):
            return None
        metrics = run.metrics | run.metrics["temperature"]
        runs.append(replace(run, metrics=metrics, summary=record["temperature"]))
    return replace(entry, runs=runs)


def scaling_against_ensemble(comparison: Comparison) -> Iterator[str]:
    ensemble = next((e for e in comparison.entries if e.method == "naive_ensemble"), None)
    if not (ensemble and comparison.baseline and (single := scaled(comparison.baseline))):
        return
    verdicts = []
    for metric in ("ace", "nll"):
        gap, shown = difference(single, ensemble, metric), QUANTITIES[metric]
        ours, theirs = (shown.format(each.values(metric).mean()) for each in (single, ensemble))
        word = "worse" if gap.value > 0 else "better"
        verdict = f"clearly {word}" if gap.is_clear else "no clear difference"
        verdicts.append(f"{shown.heading} {ours} against {theirs}, {verdict}")
    members = ensemble.runs[0].metrics["members"]
    yield f"One temperature-scaled network against an ensemble of {members}: {'; '.join(verdicts)}."


def _scaling(scaled_entries: dict[Entry, Entry]) -> ReportTable:
    rows, records = [], []
    for entry, after in scaled_entries.items():
        temperature = after.values("value")
        vector = means([run.metrics["vector"] for run in entry.runs])
        cells = [Cell(entry.title), Cell(f"{temperature.mean():.2f}")]
        record = entry.names | {"temperature": temperature.mean()}
        for metric in ("ace", "nll"):
            found = {
                metric: estimate(entry, metric),
                f"{metric}_temperature": estimate(after, metric),
                f"{metric}_vector": Estimate(vector[metric]),
            }
            cells += [number(each, QUANTITIES[metric]) for each in found.values()]
            for key, each in found.items():
                record |= {key: each.value, f"{key}_low": each.low, f"{key}_high": each.high}
        rows.append([*cells, number(Estimate(vector["accuracy"]), QUANTITIES["accuracy"])])
        records.append(record | {"accuracy_vector": vector["accuracy"]})
    headings = [
        *("Method", "Temperature", "ACE (%)", "With temperature", "With vector scaling"),
        *("NLL (nats)", "With temperature", "With vector scaling", "Accuracy with vector scaling"),
    ]
    caption = (
        "Each scaling is fitted on held-out events and applied to the test events. A temperature "
        "above 1 softens an overconfident model, and changes no answer. Intervals and brackets "
        "are as in the first table, and leave out the error of the fit itself."
    )
    return ReportTable("scaling", "Before and after scaling", caption, headings, rows, records)


def _sets(comparison: Comparison, entries: list[Entry]) -> ReportTable:
    columns = {
        "sets": ("Sets", ""),
        "level": ("Level", ".3g"),
        "coverage": ("Coverage", ".3f"),
        "coverage_error": ("Its error", ".3f"),
        "size": ("Size", ".2f"),
        "empty": ("Empty", ".1%"),
    } | {f"coverage_{name}": (name, ".3f") for name in comparison.classes}
    values = []
    notes: dict[str, None] = {}
    for entry in entries:
        records = [record for run in entry.runs if (record := run.calibration())]
        notes |= dict.fromkeys(note for each in records for note in each["fit"]["notes"])
        for level in sorted({each["fit"]["level"] for each in records}):
            alike = [each["sets"] for each in records if each["fit"]["level"] == level]
            for kind, name in _KINDS.items():
                mean = means([each[kind] for each in alike])
                values.append((entry, {"sets": name, "level": level} | mean))
    caption = (
        "Coverage is the share of an event's items whose set holds the true class, as a mean over "
        "test events and seeds, and on the right for each true class. Its error is the test "
        "set's. The guarantee is for the mean over calibration events too, so one run can fall "
        "below the level. A model that is more accurate than the level meets it with some empty "
        "sets, which mark its doubtful items. "
    ) + " ".join(f"{note}." for note in notes)
    return simple_table("conformal", "Prediction sets", caption.strip(), columns, values)
