"""The metrics, and how they vary with class, energy and the number of samples."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from lightning_uq.metrics.weights import as_counts
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.figures.canvas import (
    GUIDE,
    OVERCONFIDENCE,
    Plot,
    escape_label,
    line_style,
    name_classes,
)
from lightning_uq.report.intervals import estimate
from lightning_uq.report.quantities import HEADLINE, QUANTITIES

_FEWEST_IN_A_BIN = 10
_MOST_CLASSES_WITH_TEXT = 7


def overview(comparison: Comparison) -> Plot:
    caption = (
        "The mean over seeds with its 68% interval from resampling events, and each seed. The "
        "ACE's interval allows for its bias, so it can lie below the measured value."
    )
    entries = comparison.entries
    plot = Plot("overview", "The methods compared", caption, 4, height=0.9 + 0.32 * len(entries))
    for axes, metric in zip(plot.axes, HEADLINE, strict=True):
        for line, entry in enumerate(entries):
            draw_estimate(plot, axes, entry, metric, line)
            if len(seeds := QUANTITIES[metric].scale * entry.values(metric)) > 1:
                axes.plot(seeds, np.full(len(seeds), line + 0.3), "|", color="0.5")
        if all(np.isnan(entry.values(metric).mean()) for entry in entries):
            plot.mark_empty(axes, "Undefined")
        axes.set(xlabel=QUANTITIES[metric].heading)
    plot.name_rows(entries)
    handles = [Line2D([], [], color="0.3", marker="o"), Line2D([], [], c="0.5", marker="|", ls="")]
    plot.legend(handles, ["Mean and 68% interval", "One seed"])
    return plot


def draw_estimate(
    plot: Plot, axes: Axes, entry: Entry, metric: str, line: int, **more: float
) -> None:
    found, scale = estimate(entry, metric), QUANTITIES[metric].scale
    axes.plot([scale * found.low, scale * found.high], [line, line], **line_style(entry, marker=""))
    axes.plot(scale * found.value, line, **line_style(entry, markersize=5.5))
    numbers = {name: getattr(found, name) for name in ("value", "low", "high", "spread")}
    plot.record(entry, metric=metric, **numbers, **more)


def confusion(comparison: Comparison) -> Plot:
    caption = "The percentage of each true class that gets each answer, over all seeds."
    entries, classes = comparison.entries, comparison.classes
    plot = Plot("confusion", "Confusion matrices", caption, len(entries), height=2.75)
    for axes, entry in zip(plot.axes, entries, strict=True):
        counts = entry.stack("confusion").sum(axis=0)
        with np.errstate(invalid="ignore"):
            percent = 100 * counts / counts.sum(axis=1, keepdims=True)
        image = axes.imshow(percent, cmap="Greys", vmin=0, vmax=100, aspect="auto")
        for (true, answer), value in np.ndenumerate(percent):
            if len(classes) <= _MOST_CLASSES_WITH_TEXT:
                text = "–" if np.isnan(value) else "<1" if 0 < value < 1 else f"{value:.0f}"
                colour = "white" if value > 55 else "black"
                axes.text(answer, true, text, ha="center", va="center", color=colour, size=8)
        size = 8 if len(classes) <= _MOST_CLASSES_WITH_TEXT else 4.5
        name_classes(axes.xaxis, classes, slant=45, size=size)
        name_classes(axes.yaxis, classes, size=size)
        axes.set(title=escape_label(entry.title), xlabel="Answer", ylabel="True class")
        names = np.array(classes)
        plot.record(entry, true_class=names[:, None], answer=names, items=as_counts(counts))
    if len(classes) > _MOST_CLASSES_WITH_TEXT:
        plot.figure.colorbar(image, ax=plot.axes, label="%")
    return plot


def by_energy(comparison: Comparison) -> Plot | None:
    if not all(entry.has("energy") for entry in comparison.entries):
        return None
    edges, items = (comparison.entries[0].mean("energy", name) for name in ("edges", "items"))
    # Early runs did not count each bin's events.
    events = np.array(comparison.first.summary["energy"].get("events", items))
    if not (shown := events >= _FEWEST_IN_A_BIN).any():
        return None
    caption = (
        "By the energy that an item deposits, as means over seeds. The 68% errors are from "
        "resampling one run's events, so they are conservative for several. A bin with no mistake "
        f"has no error bar, and bins of under {_FEWEST_IN_A_BIN} events are left out."
    )
    plot = Plot("energy", "Accuracy and calibration against energy", caption, 2, height=3.6)
    low, high, count = edges[:-1][shown], edges[1:][shown], len(comparison.entries)
    names = ("accuracy", "accuracy_error", "overconfidence", "overconfidence_error")
    for place, entry in enumerate(comparison.entries):
        columns = {name: entry.mean("energy", name)[shown] for name in names}
        for name in names[1::2]:
            columns[name][columns["accuracy"] == 1] = np.nan
        # Side by side within the bin, so that the error bars do not hide one another.
        x = low * (high / low) ** (0.5 + 0.4 * (place - (count - 1) / 2) / count)
        for axes, name, scale in zip(plot.axes, names[::2], (1, 100), strict=True):
            value, error = scale * columns[name], scale * columns[f"{name}_error"]
            axes.errorbar(x, value, error, elinewidth=0.7, **line_style(entry))
        plot.record(entry, low=low, high=high, items=as_counts(items[shown]), **columns)
    for axes, label in zip(plot.axes, ("Accuracy", OVERCONFIDENCE), strict=True):
        axes.set(xscale="log", xlabel="Deposited energy (MeV)", ylabel=label)
        axes.set_xlim(low[0] / 1.1, high[-1] * 1.1)
        # On a short log axis, matplotlib labels its minor ticks so densely that they overlap.
        steps = (1, 2, 5) if high[-1] < 300 * low[0] else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    plot.axes[1].axhline(0, **GUIDE)
    plot.method_legend(comparison.entries)
    return plot


def by_sample_count(comparison: Comparison) -> Plot | None:
    if not (entries := [entry for entry in comparison.entries if entry.has("earlier")]):
        return None
    caption = "Each metric from only the first so many members or passes, as means over seeds."
    plot = Plot("sample_count", "Metrics against ensemble size and passes", caption, 4)
    ticks: set[int] = set()
    for axes, metric in zip(plot.axes, ("accuracy", "auroc", "ace", "nll"), strict=True):
        for entry in entries:
            earlier = entry.runs[0].summary["earlier"]
            counts = [*map(int, earlier), entry.runs[0].record["samples"]]
            values = [entry.mean("earlier", count, metric) for count in earlier]
            values.append(entry.values(metric).mean())
            axes.plot(counts, QUANTITIES[metric].scale * np.array(values), **line_style(entry))
            plot.record(entry, metric=metric, samples=counts, value=values)
            ticks.update(counts)
        axes.set(xscale="log", xlabel="Members or passes", ylabel=QUANTITIES[metric].heading)
        marks = [n for n in (1, 2, 5, 10, 20) if max(ticks) <= 50] or [10**n for n in range(6)]
        marks = [n for n in marks if n <= max(ticks)]
        axes.set_xticks(marks, list(map(str, marks)))
        axes.minorticks_off()
    plot.method_legend(entries)
    return plot
