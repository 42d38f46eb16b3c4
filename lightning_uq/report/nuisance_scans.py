"""Reads the saved scans of a detector's nuisances, for their tables and figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_uq.detector.preset import NUISANCES
from lightning_uq.report.comparison import Comparison, Entry

STUDY = "nuisances"
# Nuisances are ranked within this many σ, and a larger pull is listed as an unseen variation.
RANKED_WITHIN = 3

_LABELS = {
    "uncorrected_lifetime_ms": "Uncorrected lifetime of {:g} ms",
    "true_recombination": "Recombination model: {}",
    "smearing": "Charge smeared by {:.0%}",
}
_CALIBRATED = ("scaled_ace", "level", "size", "coverage", "coverage_error")

Scans = list[tuple[Entry, dict[str, Any]]]


def scans_of(comparison: Comparison) -> Scans:
    """Return each entry's first scan. What a later `calibrate` made stale is blanked."""
    scans = comparison.studies(STUDY)
    for entry, scan in scans:
        run = next(run for run in entry.runs if run.folder and run.folder.name == scan["run"])
        if scan["calibration"] != run.metrics.get("conformal"):
            stale = dict.fromkeys([*_CALIBRATED, "coverage_change", "coverage_change_error"])
            scan["rows"] = [row | stale for row in scan["rows"]]
    return scans


def describe_scans(scans: Scans) -> str:
    found = sorted(
        {f"{scan['events']:,} test events, with {scan['detector']}" for _, scan in scans}
    )
    return f"The first scanned seed of each method, on {'; or '.join(found)}."


def largest_effects(rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return each nuisance's row with the largest change of accuracy, the largest first."""
    pulled = [
        r for r in rows if r["shift"] in NUISANCES and 0 < abs(r["strength"]) <= RANKED_WITHIN
    ]
    pulled.sort(key=lambda row: (abs(row["accuracy_change"]), abs(row["nll_change"])), reverse=True)
    first: dict[str, Mapping[str, Any]] = {}
    for row in pulled:
        first.setdefault(row["shift"], row)
    return list(first.values())


def variation_label(row: Mapping[str, Any]) -> str:
    """Name a row that is another detector or a far pull. For any other, return nothing."""
    name, strength = row["shift"], row["strength"]
    if name in _LABELS:
        return _LABELS[name].format(strength)
    is_far = abs(strength) > RANKED_WITHIN
    return (
        f"{name.replace('_', ' ').capitalize()} at {strength:+g}σ".replace("-", "−")
        if is_far
        else ""
    )
