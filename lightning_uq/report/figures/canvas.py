"""What all figures share: their layout and style, and a record of every number that they draw."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lightning_uq.report.comparison import Entry
from lightning_uq.report.palette import method_colour, method_marker

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    # A fixed height spares matplotlib from measuring every tick label to place a title.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.06,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    # Journals ask for TrueType, and not Type 3.
    "pdf.fonttype": 42,
}
GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "linestyle": ":", "zorder": 0}
# The one sign of a calibration gap, in every figure.
OVERCONFIDENCE = "Overconfidence (%):\nconfidence − accuracy"

_WIDTH, _NARROWEST_PANEL, _WIDEST_PANEL = 10.0, 2.5, 4.6
_DASHES = ("-", "--", "-.", ":")


class Plot:
    """A matplotlib figure with a grid of panels, and the numbers that it shows.

    Attributes:
        axes: The panels, row by row.
        records: Its numbers, for the CSV file.
    """

    def __init__(
        self,
        name: str,
        title: str,
        caption: str,
        panels: int,
        *,
        height: float = 2.7,
        columns: int = 4,
        sharey: bool = False,
    ) -> None:
        self.name, self.title, self.caption = name, title, caption
        self.records: list[dict[str, Any]] = []
        columns = min(columns, panels)
        rows, width = math.ceil(panels / columns), min(_WIDTH, columns * _WIDEST_PANEL)
        self.figure = Figure((width, rows * height + 0.4), layout="constrained")
        self.axes: list[Axes] = []
        for place in range(panels):
            first = self.axes[0] if sharey and self.axes else None
            self.axes.append(self.figure.add_subplot(rows, columns, place + 1, sharey=first))

    def record(self, entry: Entry, /, **columns: Any) -> None:
        """Add CSV rows, one for each element of the columns. A scalar is repeated."""
        arrays = np.broadcast_arrays(*(np.atleast_1d(values) for values in columns.values()))
        for row in zip(*(array.ravel().tolist() for array in arrays), strict=True):
            self.records.append(entry.names | dict(zip(columns, row, strict=True)))

    def legend(self, handles: Iterable[Any], labels: Sequence[str]) -> None:
        # Given a label that starts with an underscore, matplotlib would leave it out.
        labels = [" " + escape_label(label, 40) for label in labels]
        columns = min(int(self.figure.get_figwidth() // _NARROWEST_PANEL), len(labels))
        self.figure.legend(list(handles), labels, loc="outside lower center", ncols=columns)

    def method_legend(self, entries: Sequence[Entry]) -> None:
        self.legend((Line2D([], [], **line_style(e)) for e in entries), [e.title for e in entries])

    def name_rows(self, entries: Sequence[Entry]) -> None:
        """Label the y axis with the methods, for panels side by side that have one on each line."""
        labels = [escape_label(entry.title) for entry in entries]
        for place, axes in enumerate(self.axes):
            axes.set_yticks(range(len(entries)), labels if place == 0 else [])
            axes.set_ylim(len(entries) - 0.4, -0.6)
            axes.locator_params(axis="x", nbins=4)

    @staticmethod
    def mark_empty(axes: Axes, reason: str) -> None:
        axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", color="0.4")


def line_style(entry: Entry, **changes: Any) -> dict[str, Any]:
    style = {"color": method_colour(entry.method), "marker": method_marker(entry.method)}
    return style | {"linestyle": _DASHES[entry.variant % len(_DASHES)]} | changes


def escape_label(text: str, width: int = 28) -> str:
    """Wrap a user's text, and keep matplotlib from reading it as a formula."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…").replace("$", r"\$")


def name_classes(axis: Any, classes: Sequence[str], slant: float = 0, **style: Any) -> None:
    if slant:
        style |= {"rotation": slant, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(len(classes)), [escape_label(name[:16]) for name in classes], **style)
