"""The tables of the studies that were made of finished runs."""

from collections.abc import Iterator

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.tables.report_table import ReportTable, means, simple_table

_SCORES = {
    "entropy": "entropy",
    "epistemic": "epistemic",
    "max_probability": "max. probability",
    "vacuity": "vacuity",
}


def study_tables(comparison: Comparison) -> Iterator[ReportTable]:
    tables = (make(comparison) for make in (_ood, _structure, _closure, _working_points))
    return (table for table in tables if table.rows)


def _ood(comparison: Comparison) -> ReportTable:
    found = [
        (entry, [row for run in entry.runs if (study := run.study("ood")) for row in study["rows"]])
        for entry in comparison.entries
    ]
    rows = [
        (entry, means(alike) | {"runs": len(alike)})
        for name in dict.fromkeys(row["set"] for _, own in found for row in own)
        for entry, own in found
        if (alike := [row for row in own if row["set"] == name])
    ]
    columns = {"set": ("OOD set", ""), "runs": ("Runs", "d"), "unknown_items": ("Items", ",.0f")}
    for figure, heading in (("auroc", "AUROC"), ("fpr95", "FPR95")):
        columns |= {f"{figure}_{k}": (f"{heading}: {name}", ".3f") for k, name in _SCORES.items()}
    which = {row["set"]: f"{row['set']}: {row['which']}" for _, row in rows}
    caption = (
        "Out-of-distribution (OOD) items against the run's own test items, as means over seeds. "
        "AUROC is the chance that an OOD item scores as more uncertain than a test item, so 0.5 is "
        "no skill. FPR95 is the share of OOD items that pass a cut which keeps 95% of the test "
        f"items. The items that count as OOD are, for {'; for '.join(which.values())}."
    )
    return simple_table("ood", "Out-of-distribution particles", caption, columns, rows)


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
        "The variances of the probabilities are corrected for that, and give the share."
    )
    return simple_table("structure", "Architecture or seed?", caption, columns, rows)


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
    }
    caption = (
        "Dong's closure test, for each method's first run that `duq` was given. On an undecided "
        "item 5% to 95% of the passes are right, and the others close trivially. The closure says "
        "nothing of calibration, which the last column gives."
    )
    return simple_table("duq", "Dropout significance", caption, columns, comparison.studies("duq"))


def _working_points(comparison: Comparison) -> ReportTable:
    studies = comparison.studies("duq")
    rows = [(entry, study | point) for entry, study in studies for point in study["working_points"]]
    columns = {
        "conditions": ("Test events", ""),
        "signal": ("Signal", ""),
        "target": ("Target", ".0%"),
        "cut": ("Cut", ".2f"),
        "validation_items": ("Items that chose it", ",d"),
        "test_items": ("Items tested", ",d"),
        "efficiency": ("Efficiency", ".1%"),
        "efficiency_error": ("Binomial error", ".1%"),
        "correlated_low": ("Band: low", ".1%"),
        "correlated_high": ("High", ".1%"),
        "background_efficiency": ("Background kept", ".2%"),
        "residual_width_median": ("Width, median", ".2%"),
        "residual_width_mean": ("Width, mean", ".2%"),
        "undecided_width": ("Width, undecided", ".2%"),
    }
    caption = (
        "Each cut on the discriminant reaches its target on validation events. The rest is on test "
        "events: the efficiency with its fully correlated band, and the width of calculated less "
        "observed probability of passing, with either centre and for the undecided items alone."
    )
    return simple_table("duq_working_points", "Working points", caption, columns, rows)
