"""The plots of `check`: data over simulation, each with a panel of their ratio."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from lightning_uq.report.figures.canvas import GUIDE, Plot, name_classes

# By sample and then by plot, the `edges`, `values` and `errors`.
Points = Mapping[str, Mapping[str, Mapping[str, np.ndarray]]]

_SIMULATIONS = {
    "simulation": ("simulation", "#0072B2", "-"),
    "at_pulls": ("simulation at the fitted pulls", "#D55E00", "--"),
}
_AXES = {
    "dedx": ("dE/dx (MeV/cm)", "Share of track segments"),
    "drift": ("Drift distance (cm)", "Minimum-ionising dE/dx (MeV/cm)"),
    "multiplicity": ("Items in an event", "Share of events"),
    "shares": ("", "Predicted share"),
    "entropy": ("Entropy over its largest value", "Share of items"),
    "novelty": ("novelty_p", "Share of items"),
}
_FIGURES = {
    "tracks": ("The charge of tracks", ("dedx", "drift")),
    "particles": ("Multiplicity and classes", ("multiplicity", "shares")),
    "network": ("The network's uncertainty", ("entropy", "novelty")),
}
_CAPTION = (
    "Bars and bands are statistical errors, with the event as the unit. If the mix differs, the "
    "simulation is weighted to the data's class shares, except in the plot of those shares."
)


def check_figures(points: Points, classes: Sequence[str]) -> Iterator[Plot]:
    for name, (title, wanted) in _FIGURES.items():
        shown = [each for each in wanted if points and all(each in s for s in points.values())]
        if not shown:
            continue
        plot = Plot(name, title, _CAPTION, 2 * len(shown), height=1.9, columns=len(shown))
        plot.axes[0].get_gridspec().set_height_ratios([3, 1.2])  # type: ignore[union-attr]
        for key, above, below in zip(shown, plot.axes, plot.axes[len(shown) :], strict=False):
            samples = {sample: each[key] for sample, each in points.items()}
            _over_simulation(above, below, key, samples)
            plot.records += _records(key, samples)
            if key == "shares":
                name_classes(below.xaxis, classes)
        plot.legend(*plot.axes[0].get_legend_handles_labels())
        yield plot


def _over_simulation(above: Axes, below: Axes, key: str, samples: Mapping[str, Any]) -> None:
    edges, data = samples["data"]["edges"].astype(float), samples["data"]
    if key == "shares":
        edges = edges - 0.5
    elif key == "multiplicity":
        edges = (edges - 0.5).clip(min=0.3)
    is_log = key in ("dedx", "multiplicity")
    centres = np.sqrt(edges[1:] * edges[:-1]) if is_log else (edges[1:] + edges[:-1]) / 2
    base = np.where(samples["simulation"]["values"] > 0, samples["simulation"]["values"], np.nan)
    for axes, scale in ((above, 1), (below, base)):
        for name, (label, colour, dashes) in _SIMULATIONS.items():
            if name in samples:
                values, errors = (samples[name][each] / scale for each in ("values", "errors"))
                axes.stairs(values, edges, baseline=None, color=colour, ls=dashes, label=label)
                low, high = (np.repeat(values + side * errors, 2) for side in (-1, 1))
                axes.fill_between(edges.repeat(2)[1:-1], low, high, color=colour, alpha=0.2, lw=0)
        seen = np.where(data["values"] > 0, data["values"], np.nan)
        errors = data["errors"] / scale
        axes.errorbar(centres, seen / scale, errors, fmt="k.", linewidth=0.8, label="data")
        filled = np.flatnonzero(np.fmax(base, seen) > (1e-3 if is_log else 0))
        if is_log:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        first, last = filled[[0, -1]] if is_log and len(filled) else (0, len(centres) - 1)
        axes.set_xlim(edges[first], edges[last + 1])
    if key in ("dedx", "entropy"):
        above.set_yscale("log")
        above.set_ylim(bottom=3e-4)
    bottom, top = below.get_ylim()
    below.set_ylim(max(bottom, 0), min(top, 3))
    below.axhline(1, **GUIDE)
    above.tick_params(labelbottom=False)
    above.set_ylabel(_AXES[key][1])
    below.set(xlabel=_AXES[key][0], ylabel="Over simulation")


def _records(key: str, samples: Mapping[str, Any]) -> list[dict[str, Any]]:
    names = ("low", "high", "value", "error")
    return [
        {"plot": key, "sample": sample} | dict(zip(names, map(float, row), strict=True))
        for sample, each in samples.items()
        for row in zip(
            each["edges"], each["edges"][1:], each["values"], each["errors"], strict=False
        )
    ]
