"""The tables of the studies that were made of finished runs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.nuisance_scans import (
    describe_scans,
    largest_effects,
    scans_of,
    variation_label,
)
from lightning_uq.report.tables.report_table import Cell, ReportTable, means, simple_table

_SCORES = {
    "novelty": "novelty",
    "entropy": "entropy",
    "epistemic": "epistemic",
    "max_probability": "max. probability",
    "vacuity": "vacuity",
}
_ERRORS = "± is half the 68% interval from resampling the test events."
_NO_ERRORS = "A figure without ± has too few events, or is from a study of an earlier release."


def study_tables(comparison: Comparison) -> Iterator[ReportTable]:
    makers = (_ood, _nuisances, _unseen, _structure, _closure, _working_points)
    tables = (make(comparison) for make in makers)
    return (table for table in tables if table.rows)


def _with_errors(
    name: str,
    title: str,
    caption: str,
    columns: Mapping[str, tuple[str, str]],
    values: Sequence[tuple[Entry, Mapping[str, Any]]],
    uncertain: Sequence[str],
) -> ReportTable:
    """A `simple_table` in which each `uncertain` key is followed by ± its `<key>_error`."""
    table, lacks_one = simple_table(name, title, caption, columns, values), False
    for cells, record, (_, found) in zip(table.rows, table.records, values, strict=True):
        for key in uncertain:
            error = found.get(f"{key}_error")
            record[f"{key}_error"] = error = math.nan if error is None else error
            if math.isnan(error):
                lacks_one |= not math.isnan(record[key])
            else:
                place = 1 + list(columns).index(key)
                cells[place] = Cell(f"{cells[place].text} ± {error:{columns[key][1]}}")
    if lacks_one:
        table.caption += f" {_NO_ERRORS}"
    return table


def _over_seeds(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The means of some runs' OOD rows, and the spread of the entropy's AUROC among them.

    The runs share their events, so the mean of their errors bounds the error of their mean.
    """
    keys = dict.fromkeys(key for row in rows for key in row)
    found = means([keys | dict(row) for row in rows]) | {"runs": len(rows)}
    if len(rows) > 1:
        entropy = np.array([row["auroc_entropy"] for row in rows], float)
        found["auroc_entropy_spread"] = float(entropy.std(ddof=1))
    return found


def _ood(comparison: Comparison) -> ReportTable:
    found = [
        (entry, [row for run in entry.runs if (study := run.study("ood")) for row in study["rows"]])
        for entry in comparison.entries
    ]
    rows = [
        (entry, _over_seeds(alike))
        for name in dict.fromkeys(row["set"] for _, own in found for row in own)
        for entry, own in found
        if (alike := [row for row in own if row["set"] == name])
    ]
    columns = {"set": ("OOD set", ""), "runs": ("Runs", "d"), "unknown_items": ("Items", ",.0f")}
    figures = {
        f"{figure}_{key}": (f"{figure.upper()}: {name}", ".3f")
        for figure in ("auroc", "fpr95")
        for key, name in _SCORES.items()
    }
    columns |= figures | {"auroc_entropy_spread": ("Seeds' s.d. of AUROC: entropy", ".3f")}
    which = {row["set"]: f"{row['set']}: {row['which']}" for _, row in rows}
    caption = (
        "Out-of-distribution (OOD) items against the run's own test items, as means over seeds. "
        "AUROC is the chance that an OOD item scores as more uncertain than a test item, so 0.5 is "
        "no skill. FPR95 is the share of OOD items that pass a cut which keeps 95% of the test "
        f"items. The items that count as OOD are, for {'; for '.join(which.values())}. "
        f"{_ERRORS} For a mean over seeds it is conservative, and leaves out their scatter."
    )
    return _with_errors("ood", "Out-of-distribution particles", caption, columns, rows, [*figures])


_SCANNED = {
    "accuracy": ("Accuracy", ".4f"),
    "accuracy_change": ("Change", ".4f"),
    "ace": ("ACE", ".4f"),
    "coverage": ("Coverage", ".3f"),
}
_PAIRED = "A change is from the nominal detector, on the same events with the same noise."


def _nuisances(comparison: Comparison) -> ReportTable:
    scans = scans_of(comparison)
    rows = [
        (entry, row)
        for entry, scan in scans
        for row in sorted(largest_effects(scan["rows"]), key=lambda row: row["rank"])
    ]
    columns = {"rank": ("Rank", "d"), "shift": ("Nuisance", ""), "strength": ("At (σ)", "+g")}
    caption = (
        "Each nuisance at the pull within ±3σ where it changes the accuracy most, largest first. "
        f"{_PAIRED} {_ERRORS} The order of changes that are within their errors is chance. "
        f"{describe_scans(scans)}"
    )
    uncertain = ["accuracy_change", "coverage"]
    return _with_errors(
        "ranking", "Nuisances by their effect", caption, columns | _SCANNED, rows, uncertain
    )


def _unseen(comparison: Comparison) -> ReportTable:
    scans = scans_of(comparison)
    rows = [
        (entry, row | {"variation": label, "trained": "no" if row["unseen"] else "yes"})
        for entry, scan in scans
        for row in scan["rows"]
        if (label := variation_label(row))
    ]
    rows.sort(key=lambda pair: pair[1]["variation"])
    columns = {"variation": ("Variation", ""), "trained": ("In the training range", "")}
    caption = f"Other detectors, and pulls past ±3σ. {_PAIRED} {_ERRORS} {describe_scans(scans)}"
    uncertain, title = ["accuracy_change", "coverage"], "Unseen variations"
    return _with_errors("variations", title, caption, columns | _SCANNED, rows, uncertain)


def _structure(comparison: Comparison) -> ReportTable:
    rows = [
        (entry, run.metrics["structure"] | {"members": run.metrics["members"]})
        for entry in comparison.entries
        for run in entry.runs
        if "structure" in run.metrics
    ]
    columns = {
        "members": ("Networks", "d"),
        "architectures": ("Architectures", "d"),
        "architecture_entropy": ("Between architectures (nats)", ".4f"),
        "seed_entropy": ("Between seeds (nats)", ".4f"),
        "architecture_variance": ("Architecture variance", ".2e"),
        "seed_variance": ("Seed variance", ".2e"),
        "architecture_share": ("Architecture's share", ".0%"),
    }
    caption = (
        "The members' disagreement, as means over test items. The two entropies add up to their "
        "mutual information, but with few seeds the first also holds some of the seeds' scatter. "
        "The variances of the probabilities are corrected for that, and give the share, which "
        "noise can take below 0. Its error is from the seeds and the events, and is conservative."
    )
    title = "Architecture or seed?"
    return _with_errors("structure", title, caption, columns, rows, ["architecture_share"])


def _closure(comparison: Comparison) -> ReportTable:
    columns = {
        "conditions": ("Test events", ""),
        "passes": ("Passes", ",d"),
        "items": ("Items", ",d"),
        "calculated": ("Calculated", ".2%"),
        "observed": ("Observed", ".2%"),
        "residual_width": ("Residual width", ".2%"),
        "undecided": ("Undecided items", ".1%"),
        "undecided_width": ("Their width", ".2%"),
        "accuracy": ("Accuracy", ".2%"),
        "ace": ("ACE", ".2%"),
        "ace_low": ("True ACE: from (68%)", ".2%"),
        "ace_high": ("True ACE: to (68%)", ".2%"),
    }
    caption = (
        "Dong's closure test, for each method's first run that `duq` was given. On an undecided "
        "item 5% to 95% of the passes are right, and the others close trivially. The closure says "
        f"nothing of calibration, which the ACE gives. {_ERRORS}"
    )
    rows, uncertain = comparison.studies("duq"), ["calculated", "observed", "accuracy"]
    return _with_errors("duq", "Dropout significance", caption, columns, rows, uncertain)


def _working_points(comparison: Comparison) -> ReportTable:
    studies = comparison.studies("duq")
    rows = [
        # A study that counted no events has a binomial error, which is too small.
        (entry, study | point | ({} if "test_events" in point else {"efficiency_error": None}))
        for entry, study in studies
        for point in study["working_points"]
    ]
    columns = {
        "conditions": ("Test events", ""),
        "signal": ("Signal", ""),
        "target": ("Target", ".1%"),
        "cut": ("Cut", ".2f"),
        "validation_items": ("Items that chose it", ",d"),
        "test_items": ("Items tested", ",d"),
        "efficiency": ("Efficiency", ".1%"),
        "correlated_low": ("Band: low", ".1%"),
        "correlated_high": ("Band: high", ".1%"),
        "background_efficiency": ("Background kept", ".2%"),
        "residual_width_median": ("Width, median", ".2%"),
        "residual_width_mean": ("Width, mean", ".2%"),
        "undecided_width": ("Width, undecided", ".2%"),
    }
    caption = (
        "Each cut on the discriminant reaches its target on validation events, within their error. "
        "The rest is on test events: the efficiency with its fully correlated band, which is "
        "conservative, and the width of calculated less observed probability of passing, with "
        f"either centre and for the undecided items alone. {_ERRORS}"
    )
    uncertain = ["target", "efficiency", "background_efficiency"]
    return _with_errors("duq_working_points", "Working points", caption, columns, rows, uncertain)
