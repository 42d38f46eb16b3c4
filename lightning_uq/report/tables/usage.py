"""Tables on using a method: what a cut on its entropy keeps, and its time and memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.tables.report_table import ReportTable, means, simple_table
from lightning_uq.results.run_folder import RunResults

# A cut that keeps a handful of items reaches any accuracy by luck.
_FEWEST_KEPT = 20


def usage_tables(comparison: Comparison, target_accuracy: float) -> Iterator[ReportTable]:
    yield _categories(comparison)
    if comparison.first.record:
        yield _cuts(comparison, target_accuracy)
        yield from _costs(comparison)


def chosen_cut(summary: Mapping[str, Any], target: float) -> dict[str, float] | None:
    """The loosest cut that reaches the target on validation data, and its test results."""
    kept, right = (np.array(summary["validation_cuts"][name]) for name in ("kept", "right"))
    reached = np.flatnonzero((right >= target * kept) & (kept >= _FEWEST_KEPT))
    if not len(reached):
        return None
    cut, test = reached[-1], summary["cuts"]
    return {
        "entropy_cut": test["entropy"][cut],
        "validation_kept": kept[cut] / kept[-1],
        "test_kept": test["kept"][cut] / test["kept"][-1],
        "test_accuracy": test["right"][cut] / test["kept"][cut] if test["kept"][cut] else math.nan,
    }


def _categories(comparison: Comparison) -> ReportTable:
    names = list(comparison.first.summary["categories"])
    columns = {name: (name.replace("_", ", ").capitalize(), ",.1f") for name in names}
    values = [(e, {n: e.mean("categories", n) for n in names}) for e in comparison.entries]
    caption = (
        "Test items, as means over seeds. An answer is confident if its entropy is under "
        f"{comparison.first.summary['confident_entropy']} nats, that of a 90:10 split. Confident "
        "mistakes are those that no cut on the entropy removes cheaply."
    )
    return simple_table("categories", "The four categories", caption, columns, values)


def _cuts(comparison: Comparison, target: float) -> ReportTable:
    columns = {
        "runs_reaching": ("Runs that reach it", "d"),
        "entropy_cut": ("Cut (nats)", ".3g"),
        "validation_kept": ("Validation kept", ".1%"),
        "test_kept": ("Test kept", ".1%"),
        "test_accuracy": ("Test accuracy of those", ".4f"),
    }
    values = []
    for entry in comparison.entries:
        cuts = [cut for run in entry.runs if (cut := chosen_cut(run.summary, target))]
        values.append((entry, {"runs_reaching": len(cuts)} | means(cuts)))
    caption = (
        "Keep an item if its entropy is at most the cut. Each run's cut is the loosest that "
        f"reaches the target on its validation events, with {_FEWEST_KEPT} items or more kept. The "
        "table gives means over the runs that have one. Those events also chose the weights, so "
        "the test accuracy can fall short."
    )
    title = f"The entropy cut for an accuracy of {target:g}"
    return simple_table("entropy_cut", title, caption, columns, values)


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
        "training_seconds": ("Whole training, all networks (s)", ",.0f"),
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
