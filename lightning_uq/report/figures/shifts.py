"""Each method's results against the strength of a detector shift."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.figures.canvas import GUIDE, Plot, line_style
from lightning_uq.report.palette import method_colour

_AXES = {
    "energy_scale": "Energy scale",
    "lifetime_ms": "1 / electron lifetime (1/ms)",
    "recombination_cm_per_mev": "Birks' constant (cm/MeV)",
    "diffusion_mm": "Diffusion at full drift (mm)",
    "noise_mev": "Noise (MeV)",
    "threshold_mev": "Threshold (MeV)",
    "dead_fraction": "Dead share of the wires",
    "rotation_deg": "Rotation (degrees)",
}
_PANELS = {
    "accuracy": ("Accuracy", 1),
    "ace": ("ACE (%)", 100),
    "entropy": ("Mean entropy (nats)", 1),
    "coverage": ("Conformal coverage", 1),
}
_RECORDED = (
    *("strength", "items", *_PANELS, "auroc", "nll", "scaled_ace", "level", "size"),
    *(f"{name}_error" for name in ("accuracy", "entropy", "coverage", "auroc", "nll")),
    *("ace_low", "ace_high", "ace_floor"),
)
_CALIBRATED = ("scaled_ace", "level", "coverage", "coverage_error", "size")
_SHIFTS_A_FIGURE = 4


def curves(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "The test events under one shift at a time, with the networks and their calibration "
        "fixed. A method that knows its limits gains entropy as it loses accuracy, and keeps its "
        "ACE. The dotted line is the level of the sets, which is guaranteed only with no shift. "
        "Curves are means over the seeds that were scanned. Bands are 68% intervals from "
        "resampling the events, and are conservative for a mean over seeds. All points share "
        "their events, and so move together. The ACE's band is for its true value, which noise "
        "can put below the measured one."
    )
    entries = comparison.entries
    found = {name: {e: _current(e, name) for e in entries} for name in _AXES}
    names = [name for name in _AXES if any(found[name].values())]
    for number, first in enumerate(range(0, len(names), _SHIFTS_A_FIGURE), start=1):
        shown = names[first : first + _SHIFTS_A_FIGURE]
        title = "Detector shifts" if number == 1 else "Detector shifts, continued"
        plot = Plot(f"shifts_{number}", title, caption, len(shown) * len(_PANELS), height=2.2)
        for line, name in enumerate(shown):
            panels = plot.axes[line * len(_PANELS) :]
            for entry, studies in found[name].items():
                if not studies:
                    continue
                tables = [
                    np.array([[r.get(k) for k in _RECORDED] for r in s["rows"]], float)
                    for s in studies
                ]
                # Only seeds that were scanned at the same strengths, on the same items.
                alike = [each for each in tables if np.array_equal(each[:, :2], tables[0][:, :2])]
                columns = dict(zip(_RECORDED, np.mean(alike, axis=0).T, strict=True))
                plot.record(entry, shift=name, seeds=len(alike), **columns)
                for axes, (key, (label, scale)) in zip(panels, _PANELS.items(), strict=False):
                    axes.plot(columns["strength"], scale * columns[key], **line_style(entry))
                    low, high = (scale * end for end in _band(columns, key))
                    colour = method_colour(entry.method)
                    axes.fill_between(
                        columns["strength"], low, high, color=colour, alpha=0.13, lw=0
                    )
                    axes.set(xlabel=_AXES[name], ylabel=label)
                    axes.locator_params(nbins=5)
                panels[len(_PANELS) - 1].axhline(columns["level"][0], **GUIDE)
        counts = {
            each["events"] for n in shown for studies in found[n].values() for each in studies
        }
        plot.caption += f" Test events: {' or '.join(f'{n:,}' for n in sorted(counts))}."
        if all(np.isnan(record["coverage"]) for record in plot.records):
            plot.mark_empty(plot.axes[len(_PANELS) - 1], "No current scan of the sets")
        plot.method_legend([e for e in entries if any(found[name][e] for name in shown)])
        yield plot


def _band(columns: dict[str, np.ndarray], key: str) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a curve's interval. They are NaN for a scan of an earlier release."""
    if key == "ace":
        return columns["ace_low"], columns["ace_high"]
    return columns[key] - columns[f"{key}_error"], columns[key] + columns[f"{key}_error"]


def _current(entry: Entry, name: str) -> list[dict[str, Any]]:
    """Each run's scan of a shift. Columns that a later `calibrate` made stale are blanked."""
    studies = []
    for run in entry.runs:
        if study := run.study(f"shift_{name}"):
            if study["calibration"] != run.metrics.get("conformal"):
                study["rows"] = [row | dict.fromkeys(_CALIBRATED) for row in study["rows"]]
            studies.append(study)
    return studies
