"""Tables on using a method: what a cut on its entropy keeps, and its time and memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.intervals import Estimate
from lightning_uq.report.quantities import Quantity, weights_note
from lightning_uq.report.tables.report_table import (
    Cell,
    ReportTable,
    means,
    number,
    simple_table,
    with_error,
)
from lightning_uq.results.entropy_cuts import CONFIDENCE, CutResults
from lightning_uq.results.run_folder import RunResults

_TARGETS = (0.9, 0.95, 0.99, 0.999)


def usage_tables(comparison: Comparison, target_accuracy: float) -> Iterator[ReportTable]:
    yield _categories(comparison)
    if comparison.first.record:
        yield _cuts(comparison, target_accuracy)
        yield from _costs(comparison)


def chosen_cut(run: RunResults, target: float) -> dict[str, float] | None:
    """The loosest cut that is shown to reach the target on held-out events, and its test."""
    held_out = _held_out(run)
    if (cut := held_out.loosest_reaching(target)) is None:
        return None
    test = CutResults.read(run.summary["cuts"], run.summary["independent_groups"])
    low, high = test.accuracy_interval(cut)
    return {
        "entropy_cut": run.summary["cuts"]["entropy"][cut],
        "validation_kept": held_out.kept[cut],
        "test_kept": test.kept[cut],
        "test_kept_error": test.kept_error[cut],
        "test_accuracy": test.accuracy[cut],
        "test_accuracy_low": low,
        "test_accuracy_high": high,
    }


def _held_out(run: RunResults) -> CutResults:
    cuts = run.summary.get("held_out_cuts") or run.summary["validation_cuts"]
    return CutResults.read(cuts, run.record["data"]["events"]["val"])


def _categories(comparison: Comparison) -> ReportTable:
    names = list(comparison.first.summary["categories"])
    is_weighted = bool(weights_note(comparison.first.metrics))
    what, style = (
        ("The summed weight of test items", ",.5g") if is_weighted else ("Test items", ",.1f")
    )
    columns = {name: (name.replace("_", ", ").capitalize(), style) for name in names}
    values = [(e, {n: e.mean("categories", n) for n in names}) for e in comparison.entries]
    caption = (
        f"{what}, as means over seeds. An answer is confident if its entropy is under "
        f"{comparison.first.summary['confident_entropy']} nats, that of a 90:10 split. Confident "
        "mistakes are those that no cut on the entropy removes cheaply."
    )
    return simple_table("categories", "The four categories", caption, columns, values)


def _cuts(comparison: Comparison, asked: float) -> ReportTable:
    rows, records = [], []
    for target in sorted({*_TARGETS, asked}):
        for entry in comparison.entries:
            cuts = [cut for run in entry.runs if (cut := chosen_cut(run, target))]
            found, reason = means(cuts), ""
            if cuts:
                accuracy = Estimate(*(found[f"test_accuracy{x}"] for x in ("", "_low", "_high")))
                kept = with_error(found["test_kept"], found["test_kept_error"])
                cells = [
                    Cell(f"{len(cuts)} of {len(entry.runs)}"),
                    Cell(f"{found['entropy_cut']:.3g}"),
                    number(kept, Quantity("", 1, "%", 1)),
                    number(accuracy, Quantity("", 1, decimals=4)),
                ]
            else:
                seems_to = any((_held_out(run).accuracy >= target).any() for run in entry.runs)
                reason = "too few events" if seems_to else "out of reach"
                cells = [Cell(f"none: {reason}"), *[Cell("–")] * 3]
            rows.append([Cell(entry.title), Cell(f"{target:g}"), *cells])
            record = {"target": target, "confidence": CONFIDENCE, "runs_reaching": len(cuts)}
            records.append(entry.names | record | {"no_cut": reason} | found)
    headings = [
        *("Method", "Target accuracy", "Runs with a cut", "Cut (nats)"),
        *("Test kept (%)", "Test accuracy of those"),
    ]
    caption = (
        "Keep an item if its entropy is at most the cut. Each run's cut is the loosest that its "
        f"validation and calibration events show to reach the target, with {CONFIDENCE:.0%} "
        "confidence or more. With too few events, some cut seems to reach it but may not. The "
        "table gives means over the runs that have a cut. The 68% intervals take the event as the "
        "unit, and are those of one run, so they are conservative."
    )
    title = "The entropy cut for each target accuracy"
    return ReportTable("entropy_cut", title, caption, headings, rows, records)


def _costs(comparison: Comparison) -> Iterator[ReportTable]:
    entries, record = comparison.entries, comparison.first.record
    values = [(entry, means([_cost(run) for run in entry.runs])) for entry in entries]
    devices = " or ".join(sorted({run.record["device"] for each in entries for run in each.runs}))
    sizes = record["shared_settings"]["data.batch_size"], record["testing"]["batch_size"]
    where = f"On {devices}, with batches of {sizes[0]} events to train and {sizes[1]} to test. "
    times = {
        "networks": ("Networks", ".0f"),
        "train_step_ms": ("Training step, one network (ms)", ",.1f"),
        "train_step_all_ms": ("Training step, all networks (ms)", ",.1f"),
        "training_seconds": ("Whole training, all networks (s)", ",.1f"),
        "forward_passes": ("Passes an answer", ".0f"),
        "test_step_ms": ("Test batch, all passes (ms)", ",.1f"),
    }
    caption = where + (
        "Times are means over all steps but the first, as the runs were made, so other work on the "
        "machine shows in them. A network that several methods share counts for each."
    )
    yield simple_table("table2", "Time", caption, times, values)
    memory = {
        "train_peak_mb": ("Training, one network (MB)", ",.1f"),
        "test_peak_mb": ("Testing, all networks and passes (MB)", ",.1f"),
    }
    caption = where + (
        "The most that tensors held at once during the first batch, weights included, on the first "
        "device. Members train one at a time. Python and its libraries come on top."
    )
    yield simple_table("table3", "Peak memory", caption, memory, values)


def _cost(run: RunResults) -> dict[str, float]:
    def milliseconds(cost: Mapping[str, Any]) -> float:
        return 1000 * cost["seconds"] / cost["steps"] if cost["steps"] else math.nan

    steps = [milliseconds(network["cost"]) for network in run.networks]
    peaks = np.array([network["cost"]["peak_bytes"] for network in run.networks], float)
    return {
        "networks": len(steps),
        "train_step_ms": sum(steps) / len(steps),
        "train_step_all_ms": sum(steps),
        "training_seconds": sum(network["seconds"] for network in run.networks),
        "forward_passes": run.record["samples"],
        "test_step_ms": milliseconds(run.record["testing"]),
        "train_peak_mb": peaks.mean() / 1e6,
        "test_peak_mb": (run.record["testing"]["peak_bytes"] or math.nan) / 1e6,
    }
