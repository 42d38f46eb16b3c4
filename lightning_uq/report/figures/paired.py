"""The curves of two sweeps that were tested on the same events, one over the other."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.figures.canvas import GUIDE, Plot, line_style

_THEIRS: dict[str, Any] = {"linestyle": (0, (1, 1.5)), "markerfacecolor": "none"}


def overlay(comparison: Comparison) -> Plot | None:
    if not (reference := comparison.reference):
        return None
    caption = (
        f"This sweep, with full markers, and ({reference.title}), dotted with open ones, on the "
        "same test events. Curves are means over seeds."
    )
    plot = Plot("paired_curves", "The curves of both sweeps", caption, 3, height=3.6)
    roc, rejection, reliability = plot.axes
    ours, theirs = (list(dict.fromkeys(side)) for side in zip(*comparison.pairs, strict=True))
    for sweep, entries, changes in ((comparison, ours, {}), (reference, theirs, _THEIRS)):
        for entry in entries:
            kept, accuracy = entry.mean("roc"), entry.mean("rejection")
            stated, observed = (entry.mean("reliability", name) for name in ("stated", "observed"))
            shares = np.linspace(0, 1, len(kept))
            for axes, curve, x, y in (
                (roc, "roc", shares, kept),
                (rejection, "rejection", shares, accuracy),
                (reliability, "reliability", stated, observed),
            ):
                axes.plot(x, y, **line_style(entry, markevery=max(len(x) // 10, 1), **changes))
                plot.record(entry, sweep=sweep.title, curve=curve, x=x, y=y)
    roc.plot([0, 1], [0, 1], **GUIDE)
    roc.set(xlabel="Share of wrong answers kept", ylabel="Share of right answers kept")
    rejection.set(xlabel="Share of answers rejected", ylabel="Accuracy of those kept")
    reliability.axline((1, 1), slope=1, **GUIDE)
    reliability.set(xlabel="Confidence", ylabel="Accuracy")
    methods = {entry.title: line_style(entry) for entry in [*ours, *theirs]}
    sweeps = [{"color": "0.4", "marker": "o"} | changes for changes in ({}, _THEIRS)]
    handles = [Line2D([], [], **style) for style in [*methods.values(), *sweeps]]
    plot.legend(handles, [*methods, comparison.title, reference.title])
    return plot
