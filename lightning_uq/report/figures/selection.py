"""The figures of one selection, and that of the methods' pseudo-experiments."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.figures.canvas import GUIDE, Plot, escape_label
from lightning_uq.report.selection.tables import (
    INTERVAL_TITLES,
    STUDY,
    Result,
    bin_titles,
    budget_rows,
    reliabilities,
)

_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#882255", "#999933")
_ONE_SIGMA = 0.6827
_MOST_NAMED_BINS = 12


def selection_figures(result: Result) -> Iterator[Plot]:
    if result["selected"]:
        yield _yields_and_budget(result)
    if result["signal"]:
        yield _probability(result)


def _yields_and_budget(result: Result) -> Plot:
    caption = (
        "Left: the selected yields with their total error. Middle: each source's error as a share "
        "of the yield, leaving out sources that give none. Right: the bins' total correlation."
    )
    plot = Plot("yields_and_budget", "Yields and their errors", caption, 3, height=3.3)
    stack, shares, matrix = plot.axes
    edges, yields = np.array(result["bins"]), np.array(result["yields"])
    total, centres = np.array(result["covariance"]["total"]), (edges[1:] + edges[:-1]) / 2
    errors = np.sqrt(total.diagonal())
    if (background := result["background_yields"]) is None:
        stack.stairs(yields, edges, fill=True, color=_COLOURS[5], label="selected")
    else:
        stack.stairs(
            yields, edges, baseline=background, fill=True, color=_COLOURS[5], label="signal"
        )
        stack.stairs(background, edges, fill=True, color=_COLOURS[1], label="background")
    band: dict[str, Any] = {"fill": True, "color": "0.3", "alpha": 0.3, "label": "total error"}
    stack.stairs(yields + errors, edges, baseline=(yields - errors).clip(min=0), **band)
    if observed := result.get("observed"):
        stack.errorbar(centres, observed, np.sqrt(observed), fmt="ko", label="observed")
    plot.records = budget_rows(result)
    for place, row in enumerate(plot.records):
        own = np.array([row[title] for title in bin_titles(result)])
        if own.any():
            share = 100 * np.divide(own, yields, out=np.full(len(own), np.nan), where=yields > 0)
            is_total = row["source"] == "total"
            style: dict[str, Any] = {"color": "k" if is_total else _COLOURS[place % len(_COLOURS)]}
            label, dashes = " " + escape_label(row["source"]), "--" if is_total else "-"
            shares.stairs(share, edges, baseline=None, label=label, linestyle=dashes, **style)
    unit = "" if result["variable"] == "probability" else " (MeV)"
    for axes, label in ((stack, "Interactions in the bin"), (shares, "Error (% of the yield)")):
        axes.set(xlabel=result["variable"].replace("_", " ") + unit, ylabel=label)
        axes.set_ylim(0, 1.3 * axes.get_ylim()[1])
        axes.legend(fontsize=7, ncols=2)
    scale = np.outer(errors, errors)
    correlation = np.divide(total, scale, out=np.zeros_like(total), where=scale > 0)
    image = matrix.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, origin="lower")
    plot.figure.colorbar(image, ax=matrix, shrink=0.7, label="Correlation between bins")
    if len(yields) <= _MOST_NAMED_BINS:
        matrix.set_xticks(range(len(yields)), bin_titles(result), rotation=45, ha="right")
        matrix.set_yticks(range(len(yields)), bin_titles(result))
    return plot


def _probability(result: Result) -> Plot:
    caption = (
        "Left: purity against efficiency for cuts on the probability, beside the arg max "
        "selection, with statistical errors. Right: the true share of signal against the mean "
        "probability."
    )
    plot = Plot("probability", "The probability of being signal", caption, 2, height=3.3)
    curve, diagram = plot.axes
    cuts = [row for row in result["cuts"] if row["purity"] is not None]
    points = [[row[name] for row in cuts] for name in ("efficiency", "purity")]
    curve.plot(*points, ".-", color=_COLOURS[0], label="cuts on the probability")
    marked = {f"cut at {row['cut']:g}": row for row in cuts if row["cut"] == result["cut"]}
    for (label, row), style in zip(
        ({"arg max": result["arg_max"]} | marked).items(), ("ks", "o"), strict=False
    ):
        if row["purity"] is not None:
            errors = {"xerr": row["efficiency_error"], "yerr": row["purity_error"]}
            curve.errorbar(row["efficiency"], row["purity"], fmt=style, label=label, **errors)
    curve.set(xlabel="Efficiency", ylabel="Purity")
    curve.legend()
    plot.records = [{"curve": "cuts"} | row for row in cuts]
    diagram.plot([0, 1], [0, 1], **GUIDE)
    for (title, found), colour in zip(reliabilities(result), _COLOURS[1:], strict=False):
        table = np.array([[r[n] for n in ("expected", "signal", "error")] for r in found["bins"]])
        sizes = np.array([row["interactions"] for row in found["bins"]])
        stated, true, error = table.T / sizes
        diagram.errorbar(stated, true, error, fmt="o", color=colour, label=title)
        plot.records += [{"curve": title} | row for row in found["bins"]]
    diagram.set(xlabel="Mean probability", ylabel="Share of signal", ylim=(-0.05, 1.05))
    diagram.legend()
    return plot


def coverage(comparison: Comparison) -> Plot | None:
    studies = comparison.studies(STUDY)
    if not (rows := [(entry, row) for entry, study in studies for row in study["rows"]]):
        return None
    lines = list(dict.fromkeys((entry.title, row["selection"]) for entry, row in rows))
    caption = (
        "Coverage and mean width of the signal strength's 68% interval over pseudo-experiments, "
        "with the data's statistical error only, and with more of the error budget."
    )
    plot = Plot(STUDY, "Does the error bar hold?", caption, 2, height=1.3 + 0.35 * len(lines))
    held, widths = plot.axes
    handles = {}
    for entry, row in rows:
        kind = list(INTERVAL_TITLES).index(row["interval"])
        y = lines.index((entry.title, row["selection"])) + 0.2 * (kind - 1)
        style: dict[str, Any] = {"fmt": "o", "color": _COLOURS[kind]}
        held.errorbar(row["coverage"], y, xerr=row["coverage_error"], **style)
        handles[INTERVAL_TITLES[row["interval"]]] = widths.errorbar(row["width"], y, **style)
        plot.record(entry, **row)
    held.axvline(_ONE_SIGMA, **GUIDE)
    for axes, label in ((held, "Coverage"), (widths, "Mean width")):
        titles = [escape_label(", ".join(line)) for line in lines]
        axes.set_yticks(range(len(lines)), titles if axes is held else [])
        axes.set(xlabel=label, ylim=(len(lines) - 0.4, -0.6))
    plot.legend(handles.values(), list(handles))
    return plot
