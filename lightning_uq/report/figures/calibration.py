"""Stated probabilities against observed frequencies."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.figures.canvas import (
    GUIDE,
    OVERCONFIDENCE,
    Plot,
    escape_label,
    line_style,
    name_classes,
)
from lightning_uq.report.figures.outcomes import draw_estimate
from lightning_uq.report.intervals import calibration_error
from lightning_uq.report.palette import method_colour
from lightning_uq.report.quantities import QUANTITIES

_HATCHES = ("", "///", "...", "xxx")


def reliability(comparison: Comparison) -> Plot:
    caption = (
        "The confidence of the answer against its accuracy, in 15 bins of equal count, as means "
        "over seeds. Such bins crowd near 1, so the right panel spreads them out. A method is "
        "overconfident where its confidence is above its accuracy, which is positive in every "
        "figure and table. A run's ACE is its mean distance from the dotted line."
    )
    plot = Plot("reliability", "Reliability, max-confidence", caption, 2, height=3.6)
    diagram, gaps = plot.axes
    for entry in comparison.entries:
        stated, observed = (entry.mean("reliability", name) for name in ("stated", "observed"))
        bins = np.arange(len(stated)) + 1
        diagram.plot(stated, observed, **line_style(entry))
        gaps.plot(bins, 100 * (stated - observed), **line_style(entry))
        plot.record(entry, bin=bins, confidence=stated, accuracy=observed)
    diagram.axline((1, 1), slope=1, **GUIDE)
    diagram.set(xlabel="Confidence", ylabel="Accuracy")
    diagram.text(0.97, 0.04, "Overconfident", transform=diagram.transAxes, ha="right", color="0.4")
    gaps.axhline(0, **GUIDE)
    gaps.set(xlabel="Bin, by rising confidence", ylabel=OVERCONFIDENCE)
    gaps.set_xticks(bins[::2])
    plot.method_legend(comparison.entries)
    return plot


def marginal_reliability(comparison: Comparison) -> Plot:
    caption = (
        "Each class's probability against how often it is the true class, in 15 bins of equal "
        "count, as means over seeds. A rare class has all its bins near 0."
    )
    classes = comparison.classes
    plot = Plot("reliability_marginal", "Reliability, marginal", caption, len(classes), columns=3)
    for label, (axes, name) in enumerate(zip(plot.axes, classes, strict=True)):
        for entry in comparison.entries:
            stated = entry.mean("reliability_marginal", "stated")[label]
            observed = entry.mean("reliability_marginal", "observed")[label]
            axes.plot(stated, observed, **line_style(entry))
            plot.record(entry, true_class=name, probability=stated, frequency=observed)
        axes.axline((0, 0), slope=1, **GUIDE)
        axes.set(title=escape_label(name), xlabel="Stated probability", ylabel="Observed frequency")
        axes.locator_params(nbins=5)
    plot.method_legend(comparison.entries)
    return plot


def by_class(comparison: Comparison) -> Plot:
    caption = (
        "Above: the max-confidence ACE among the items of each true class, as in the paper. Even a "
        "calibrated model shows one there, as it is too sure of the classes that it finds hard. "
        "Below: the marginal ACE of each class's probability, over all items. Means over seeds."
    )
    entries, classes = comparison.entries, comparison.classes
    plot = Plot("ace_by_class", "ACE for each class", caption, 2, columns=1, height=2.3)
    plot.figure.set_figwidth(10)
    width, handles = 0.8 / len(entries), []
    for place, entry in enumerate(entries):
        stated, observed = (entry.stack("reliability_marginal", n) for n in ("stated", "observed"))
        errors = entry.mean("ace_by_class"), np.abs(observed - stated).mean(axis=(0, 2))
        hatch = _HATCHES[entry.variant % len(_HATCHES)]
        style: dict[str, Any] = {"fc": method_colour(entry.method), "ec": "white", "hatch": hatch}
        x = np.arange(len(classes)) - 0.4 + (place + 0.5) * width
        for axes, error in zip(plot.axes, errors, strict=True):
            axes.bar(x, 100 * error, width, **style)
        handles.append(Patch(**style))
        plot.record(entry, true_class=classes, ace=errors[0], ace_marginal=errors[1])
    is_absent = np.isnan(entries[0].mean("ace_by_class"))
    for label in np.flatnonzero(is_absent).tolist():
        plot.axes[0].text(label, 0, "no items", ha="center", va="bottom", color="0.4")
    labels = {"ace": "True class", "ace_marginal": "Class"}
    for axes, (metric, xlabel) in zip(plot.axes, labels.items(), strict=True):
        name_classes(axes.xaxis, classes, rotation=30 if len(classes) > 8 else 0)
        axes.set(xlabel=xlabel, ylabel=QUANTITIES[metric].heading, xlim=(-0.5, len(classes) - 0.5))
    plot.legend(handles, [entry.title for entry in entries])
    return plot


def floor(comparison: Comparison) -> Plot:
    caption = (
        "Each measured error, the 68% interval of the true error, and the mean error that a "
        "calibrated model with the same probabilities would show on these events. The interval "
        "allows for that floor, so it can lie below the measured error."
    )
    entries, title = comparison.entries, "Calibration error, and its floor at this sample size"
    plot = Plot("calibration_floor", title, caption, 3, height=0.9 + 0.32 * len(entries))
    for axes, metric in zip(plot.axes, ("ace", "ace_marginal", "ece"), strict=True):
        for line, entry in enumerate(entries):
            error = calibration_error(entry, metric)
            lowest = error.floor if error else np.nan
            axes.barh(line, 100 * lowest, 0.6, color="0.8")
            draw_estimate(plot, axes, entry, metric, line, if_calibrated=lowest)
        axes.set(xlabel=QUANTITIES[metric].heading)
    plot.name_rows(entries)
    handles = [Line2D([], [], color="0.3", marker="o"), Patch(color="0.8")]
    plot.legend(handles, ["Measured", "If perfectly calibrated"])
    return plot
