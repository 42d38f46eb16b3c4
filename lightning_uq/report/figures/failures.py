"""Each class's accuracy, coverage and overconfidence in bins of a variable."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.figures.canvas import GUIDE, Plot, escape_label
from lightning_uq.report.tables.failures import MEASURES, breakdowns
from lightning_uq.results.displays import class_colours
from lightning_uq.results.failures.bins import ALL
from lightning_uq.results.failures.breakdown import EXPLANATION

_MARKERS = "os^Dv"


def by_variable(comparison: Comparison) -> Iterator[Plot]:
    caption = f"{EXPLANATION} An open marker has too few events for an error."
    for name, variable, rows in breakdowns(comparison.first.summary):
        measures = [measure for measure in MEASURES if measure in rows[0]]
        plot = Plot(name, f"Results by {variable}", caption, len(measures), columns=2, height=3.3)
        plot.records = rows
        bins = list(dict.fromkeys(row["bin"] for row in rows))
        classes = [row["class"] for row in rows if row["bin"] == ALL]
        colours = [*class_colours(len(classes) - 1)[:-1], "black"]
        styles: list[dict[str, Any]] = [
            {"color": colour, "marker": _MARKERS[n % len(_MARKERS)], "linestyle": "none"}
            for n, colour in enumerate(colours)
        ]
        for axes, measure in zip(plot.axes, measures, strict=True):
            for place, (of_class, style) in enumerate(zip(classes, styles, strict=True)):
                own = [row for row in rows if row["class"] == of_class]
                shift = 0.7 * ((place + 0.5) / len(classes) - 0.5)
                x = np.array([bins.index(row["bin"]) for row in own]) + shift
                _draw_points(axes, x, own, measure, style)
            if measure.endswith("overconfidence"):
                axes.axhline(0, **GUIDE)
            for border in np.arange(len(bins) - 1) + 0.5:
                axes.axvline(border, color="0.9", linewidth=0.6, zorder=0)
            empty = {row["bin"] for row in rows if row["note"] == "empty"}
            labels = [escape_label(f"{b}, empty" if b in empty else b, 20) for b in bins]
            axes.set_xticks(range(len(bins)), labels, rotation=30, ha="right")
            of_what = "predicted" if measure.endswith("overconfidence") else "true"
            axes.set(title=f"{MEASURES[measure]}, by {of_what} class")
            axes.set(xlabel=escape_label(variable), xlim=(-0.5, len(bins) - 0.5))
        plot.legend((Line2D([], [], **style) for style in styles), classes)
        yield plot


def _draw_points(
    axes: Axes, x: np.ndarray, rows: list[dict[str, Any]], measure: str, style: dict[str, Any]
) -> None:
    y, error = np.array([[row[measure], row[f"{measure}_error"]] for row in rows], float).T
    known = np.isfinite(error)
    lowest = -1 if measure.endswith("overconfidence") else 0
    reach = np.minimum(error, [y - lowest, 1 - y]).clip(min=0)
    axes.errorbar(x[known], y[known], reach[:, known], linewidth=0.9, **style)
    axes.plot(x[~known], y[~known], markerfacecolor="none", **style)
