"""Each method's results against the pulls of the nuisances, and under other detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from lightning_uq.detector.preset import NUISANCES
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.figures.canvas import GUIDE, Plot, line_style
from lightning_uq.report.nuisance_scans import Scans, describe_scans, scans_of, variation_label

_PANELS = {
    "accuracy": ("Accuracy (%)", 100),
    "ace": ("ACE (%)", 100),
    "coverage": ("Conformal coverage (%)", 100),
}
_RECORDED = (
    *("items", *_PANELS, "nll", "level", "size", "ace_low", "ace_high", "ace_floor"),
    *("accuracy_error", "coverage_error"),
    *(f"{name}_change{end}" for name in ("accuracy", "nll", "coverage") for end in ("", "_error")),
)
_MARKERS = ("o", "s", "D", "^", "v")
_COLOURS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7")
_BARS = (
    "The bars on accuracy and coverage are 68% intervals of the change from the nominal detector, "
    "from the same events with the same noise. The dotted line is the level of the sets."
)


def curves(comparison: Comparison) -> Plot | None:
    scans = scans_of(comparison)
    names = [n for n in NUISANCES if any(r["shift"] == n for _, s in scans for r in s["rows"])]
    if not names:
        return None
    caption = (
        "The test events with one nuisance moved at a time, and the networks and their calibration "
        f"fixed. Open markers are outside the range that trained the network. {_BARS} "
        f"{describe_scans(scans)}"
    )
    count = len(names)
    plot = Plot("nuisances", "Nuisances", caption, count * len(_PANELS), height=1.9, columns=count)
    for column, name in enumerate(names):
        panels = plot.axes[column::count]
        for entry, scan in scans:
            rows = [row for row in scan["rows"] if row["shift"] == name]
            pulls = np.array([row["strength"] for row in rows])
            _draw(plot, panels, entry, _style(entry, scans), rows, pulls, is_curve=True)
        panels[0].set_title(name.replace("_", " ").capitalize())
        panels[-1].set_xlabel("Pull (σ)")
        for axes, first, (label, _) in zip(
            panels, plot.axes[::count], _PANELS.values(), strict=True
        ):
            if column:
                axes.sharey(first)
                axes.tick_params(labelleft=False)
            else:
                axes.set_ylabel(label)
    for axes in plot.axes:
        axes.autoscale_view()
    _legend(plot, scans)
    return plot


def unseen(comparison: Comparison) -> Plot | None:
    scans = scans_of(comparison)
    labels = sorted({variation_label(row) for _, scan in scans for row in scan["rows"]} - {""})
    if not labels:
        return None
    caption = (
        "Detectors that are not the preset's, and pulls past ±3σ. Open markers are outside the "
        f"range that trained the network. {_BARS} {describe_scans(scans)}"
    )
    height = 1 + 0.27 * (len(labels) + 1)
    plot = Plot("unseen", "Unseen variations", caption, len(_PANELS), height=height)
    labels = ["Nominal", *labels]
    for number, (entry, scan) in enumerate(scans):
        rows = [scan["nominal"], *(row for row in scan["rows"] if variation_label(row))]
        places = [0, *(labels.index(variation_label(row)) for row in rows[1:])]
        offset = 0.6 * ((number + 0.5) / len(scans) - 0.5)
        style = _style(entry, scans) | {"linestyle": "none"}
        _draw(plot, plot.axes, entry, style, rows, np.array(places) + offset, is_curve=False)
    for place, (axes, (label, _)) in enumerate(zip(plot.axes, _PANELS.values(), strict=True)):
        axes.set_yticks(range(len(labels)), labels if place == 0 else [])
        axes.set(xlabel=label, ylim=(len(labels) - 0.4, -0.6))
    _legend(plot, scans)
    return plot


def _style(entry: Entry, scans: Scans) -> dict[str, Any]:
    """Tell a method's trainings apart by their markers, and if it is the only one, by colour."""
    style = line_style(entry, marker=_MARKERS[entry.variant % len(_MARKERS)])
    if len({each.method for each, _ in scans}) == 1:
        style["color"] = _COLOURS[entry.variant % len(_COLOURS)]
    return style


def _legend(plot: Plot, scans: Scans) -> None:
    lines = [Line2D([], [], **_style(entry, scans)) for entry, _ in scans]
    plot.legend(lines, [entry.title.replace("detector.", "") for entry, _ in scans])


def _draw(
    plot: Plot,
    panels: Sequence[Any],
    entry: Entry,
    style: dict[str, Any],
    rows: Sequence[Mapping[str, Any]],
    places: np.ndarray,
    *,
    is_curve: bool,
) -> None:
    """Draw the rows at their places, which are along x for a curve, and else along y."""
    if not rows:
        return
    columns = {key: np.array([row.get(key) for row in rows], float) for key in _RECORDED}
    names = {key: [str(row[key]) for row in rows] for key in ("shift", "strength")}
    is_unseen = np.array([row["unseen"] for row in rows], bool)
    plot.record(entry, **names, unseen=is_unseen, **columns)
    for axes, (key, (_, scale)) in zip(panels, _PANELS.items(), strict=True):
        values, errors = scale * columns[key], scale * columns.get(f"{key}_change_error", np.nan)
        x, y = (places, values) if is_curve else (values, places)
        axes.errorbar(x, y, **{"yerr" if is_curve else "xerr": errors}, elinewidth=0.8, **style)
        axes.plot(
            x[is_unseen], y[is_unseen], **style | {"linestyle": "none"}, mfc="white", zorder=3
        )
        axes.locator_params(nbins=4)
    if np.isfinite(level := 100 * columns["level"][0]):
        (panels[-1].axhline if is_curve else panels[-1].axvline)(level, **GUIDE)
