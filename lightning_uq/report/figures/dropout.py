"""The figures of the dropout significance, from the studies that `duq` saves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_uq.metrics.dropout import CENTRES
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.figures.canvas import GUIDE, Plot, escape_label, name_classes
from lightning_uq.results.dropout import STABLE_WITHIN

_BLUE, _RED, _GREEN = "#0072B2", "#D55E00", "#009E73"

_CENTRE_COLOURS = dict(zip(CENTRES, (_BLUE, _RED, _GREEN), strict=True))
_WIDE: dict[str, Any] = {"color": "#A6CEE8", "linewidth": 11, "zorder": 1}
_NARROW: dict[str, Any] = {"color": "#E69F00", "linewidth": 5, "zorder": 1.5}
# As in a plot of expected limits: green for 1σ, and yellow for 2σ.
_BANDS = {"_2sigma": ("2σ band", "#F5E663"), "": ("1σ band", "#8FD19E")}
_RESIDUAL_EDGES = np.linspace(-0.205, 0.205, 42).tolist()
# Each study's title, the key of its points, and their axis.
_SWEEPS = {
    "dropout": ("dropout rates", "rate", "Dropout rate"),
    "architecture": ("architectures and activations", "network", ""),
    "rotation": ("rotated test images", "degrees", "Rotation (degrees)"),
    "variational": ("a variational network", "network", ""),
}
_KEYS = (
    *("calculated", "observed", "accuracy", "residual_width", "ace"),
    *("true_class_centre", "true_class_low", "true_class_high"),
    *("true_class_map", "true_class_low_2sigma", "true_class_high_2sigma"),
    *("calculated_error", "observed_error", "accuracy_error", "ace_low", "ace_high"),
)
# The colour and the sideways offset of the dropout network, and of the variational one.
_NETWORK_STYLES = (_BLUE, 0), (_RED, 0.2)


def _study_plot(
    entry: Entry, study: Mapping[str, Any], name: str, title: str, caption: str, **layout: Any
) -> Plot:
    """An empty plot that is named after the method, and whose caption says what was studied."""
    name = f"{name}_{entry.method}_{entry.variant + 1}".removesuffix("_1")
    passes = (study.get("rows") or [study])[0]["passes"]
    source = f"{study['run']}, with {passes:,} passes over {study['subset']} of {study['data']}"
    return Plot(name, f"{title}, {entry.title}", f"{caption} From {source}.", **layout)


def _column(rows: Sequence[Mapping[str, Any]], key: str) -> np.ndarray:
    """The rows' values, which are NaN where a study of an earlier release lacks the key."""
    return np.array([row.get(key) for row in rows], float)


def closure(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "Left and centre: each item's calculated probability, Φ of its significance, against the "
        "share of its passes that succeed. Both come from the same passes, so they test a Gaussian "
        "approximation and not calibration. Residuals past ±0.2 are in the outer bins. Right: true "
        "calibration, against the labels, of the mean probability and of the label-free form, with "
        "errors from resampling the events."
    )
    for entry, study in comparison.studies("duq"):
        title = "Dropout significance: closure and calibration"
        plot = _study_plot(entry, study, "duq_closure", title, caption, panels=3, height=3.5)
        scatter, residuals, truth = plot.axes
        forms = {"": ("True class against its rival", _BLUE, study)}
        for point in study["working_points"][len(study["working_points"]) // 3 :][:1]:
            name = f"{point['signal']} at {point['target']:.0%}"
            forms[f"_{point['target']:g}"] = (name, _RED, point)
        handles: list[Any] = []
        for key, (name, colour, figures) in forms.items():
            x, y = (np.array(study["points"][kind + key]) for kind in ("observed", "calculated"))
            handles += scatter.plot(x, y, ".", color=colour, markersize=3, alpha=0.6)
            label = f"Width {figures['residual_width']:.1%}"
            gaps = (y - x).clip(-0.2, 0.2)
            residuals.hist(gaps, _RESIDUAL_EDGES, histtype="step", color=colour, label=label)
            plot.record(entry, curve=name, calculated=y, observed=x)
        names = [name for name, *_ in forms.values()]
        for key, name, colour in (
            ("confidence", "Mean probability", "black"),
            ("stability", "Label-free Φ(Z)", _GREEN),
        ):
            keys = "stated", "accuracy", "accuracy_error", "items"
            bins = {each: _column(study["reliability"][key], each) for each in keys}
            stated, right, error, _ = bins.values()
            handles.append(truth.errorbar(stated, right, error, color=colour, marker="o", lw=0.9))
            names.append(name)
            plot.record(entry, curve=name, **bins)
        for axes in (scatter, truth):
            axes.axline((0, 0), slope=1, **GUIDE)
            axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04))
        sample = f"{study['calculated']:.1%} calculated, {study['observed']:.1%} observed"
        scatter.set(xlabel="Observed share of passes", ylabel="Calculated", title=sample)
        residuals.set(xlabel="Calculated − observed", ylabel="Items", yscale="log", title="Closure")
        residuals.legend(loc="upper left", handlelength=1)
        calibration = f"True calibration: ACE {study['ace']:.1%}"
        truth.set(xlabel="Stated probability", ylabel="Accuracy", title=calibration)
        plot.legend(handles, names)
        yield plot


def convergence(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "From only the first so many passes, for each choice of centre. Left: how far an item's "
        "centre for its true class still is from its final value, as a root mean square. Centre: "
        "the closure's width. Right: the calculated accuracy of the sample, and the observed one."
    )
    panels = {
        "drift": "Distance from the final centre",
        "residual_width": "Residual width",
        "calculated": "Sample accuracy",
    }
    for entry, study in comparison.studies("duq"):
        title = "Dropout significance: passes, and median against mean"
        plot = _study_plot(entry, study, "duq_passes", title, caption, panels=3, height=3.0)
        handles = []
        for centre, colour in _CENTRE_COLOURS.items():
            rows = [row for row in study["convergence"] if row["centre"] == centre]
            values = {key: _column(rows, key) for key in ("passes", "observed", "stable", *panels)}
            for axes, (key, label) in zip(plot.axes, panels.items(), strict=True):
                # The last distance is 0 by its definition.
                shown = slice(-1 if key == "drift" else None)
                line = axes.plot(values["passes"][shown], values[key][shown], "o-", color=colour)
                axes.set(xscale="log", xlabel="Passes", ylabel=label)
                axes.set_xlim(values["passes"][0] / 1.5, values["passes"][-1] * 1.5)
            handles += line
            plot.record(entry, centre=centre, **values)
        handles += plot.axes[2].plot(values["passes"], values["observed"], "--", color="black")
        for axes in plot.axes[:2]:
            axes.set_ylim(bottom=0)
        plot.legend(handles, [*map(str.capitalize, CENTRES), "Observed"])
        yield plot


def stability(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "Single items, from mostly wrong to mostly right: the median, mean and mode (MAP) of the "
        "true class's probability over the first so many passes, and the share of them that are "
        "right. The bands are from all passes. Last: the share of all items whose centre stays "
        f"within {STABLE_WITHIN} of its final value from there on."
    )
    for entry, study in comparison.studies("duq"):
        if not (traces := study.get("traces")):
            continue
        title = "Dropout significance: the stability of each item"
        layout = {"panels": len(traces) + 1, "columns": 3, "sharey": True}
        plot = _study_plot(entry, study, "duq_stability", title, caption, **layout)
        for axes, trace in zip(plot.axes, traces, strict=False):
            passes = trace["passes"]
            handles: list[Any] = [
                axes.axhspan(trace[f"low{band}"], trace[f"high{band}"], color=colour, lw=0)
                for band, (_, colour) in _BANDS.items()
            ]
            for centre, colour in _CENTRE_COLOURS.items():
                handles += axes.plot(passes, trace[centre], "o-", color=colour)
            handles += axes.plot(passes, trace["observed"], "--", color="black")
            name = escape_label(f"Row {trace['row']}, a true {trace['class']}")
            axes.set(title=name, ylabel="Probability")
            plot.record(entry, **trace)
        for centre, colour in _CENTRE_COLOURS.items():
            # With all the passes, every item is stable by definition.
            rows = [row for row in study["convergence"] if row["centre"] == centre][:-1]
            plot.axes[-1].plot(_column(rows, "passes"), _column(rows, "stable"), "o-", color=colour)
        plot.axes[-1].set(title="All items", ylabel="Stable share", ylim=(-0.03, 1.03))
        for axes in plot.axes:
            axes.set(xlim=(passes[0] / 1.5, passes[-1] * 1.5), xscale="log", xlabel="Passes")
        bands = [name for name, _ in _BANDS.values()]
        plot.legend(handles, [*bands, *map(str.capitalize, CENTRES), "Observed"])
        yield plot


def efficiency(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "The share of true signal above a cut that was chosen on validation events, with each item "
        "at its centre, and its error from resampling the events. The correlated band moves every "
        "item to the same end of its 68% interval: it does not shrink with more items, and is "
        "conservative. The per-pass band is the 68% interval of one pass's efficiency. Dropout "
        "masks are independent between events, so it shrinks as 1/√events, unless the weights vary."
    )
    for entry, study in comparison.studies("duq"):
        points = study["working_points"]
        if not points or not any(next(iter(study["bands"].values()))["items"]):
            continue
        title = f"Efficiency for {points[0]['signal']}"
        layout = {"panels": len(points), "height": 3.0, "sharey": True}
        plot = _study_plot(entry, study, "duq_efficiency", title, caption, **layout)
        for axes, point in zip(plot.axes, points, strict=True):
            band = study["bands"][f"{point['target']:g}"]
            bins = {key: np.array(values, float) for key, values in band.items()}
            plot.record(entry, target=point["target"], cut=point["cut"], **bins)
            bins = {key: values[bins["items"] > 0] for key, values in bins.items()}
            x, y, error = bins["variable"], bins["efficiency"], bins.get("efficiency_error")
            handles = [
                axes.errorbar(x, y, error, color="black", marker="o", linestyle="", lw=0.9),
                axes.vlines(x, bins["correlated_low"], bins["correlated_high"], **_WIDE),
                axes.vlines(x, bins["pass_low"], bins["pass_high"], **_NARROW),
            ]
            axes.axhline(point["target"], **GUIDE)
            axes.set(xlabel=escape_label(study["variable"]), ylim=(-0.03, 1.03), xmargin=0.1)
            axes.set(title=f"{point['target']:.0%}: D > {point['cut']:.2f}")
        plot.axes[0].set_ylabel("Efficiency")
        plot.legend(handles, ["Efficiency", "Fully correlated band", "Per-pass band"])
        yield plot


def sweeps(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "Left: the sample's calculated accuracy, the share of passes that are right, and the "
        "accuracy of their mean, with errors from resampling the events. Centre: the closure's "
        "width, beside the true calibration error. The first needs the labels and can stay small "
        "while the second grows. Right: the probability of the true class, with its centre, its "
        "most probable value (MAP) and its 1σ and 2σ bands, as means over items."
    )
    for name, (subject, key, axis) in _SWEEPS.items():
        for entry, study in comparison.studies(f"duq_{name}"):
            title = f"Dropout significance against {subject}"
            plot = _study_plot(entry, study, f"duq_{name}", title, caption, panels=3, height=3.4)
            points = [row[key] for row in study["rows"]]
            y = {k: _column(study["rows"], k) for k in _KEYS}
            x, line = (points, "-") if axis else (np.arange(len(points)), "")
            accuracy, errors, spread = plot.axes
            handles: list[Any] = [
                *accuracy.plot(x, y["calculated"], f"o{line}", color=_BLUE),
                *accuracy.plot(x, y["observed"], f"x{line}", color=_RED),
                *accuracy.plot(x, y["accuracy"], f"_{line}", color="black", lw=0.7, markersize=8),
                *errors.plot(x, 100 * y["residual_width"], f"s{line}", color=_GREEN),
                *errors.plot(x, 100 * y["ace"], f"^{line}", color="0.4"),
            ]
            for figure, colour in (
                ("calculated", _BLUE),
                ("observed", _RED),
                ("accuracy", "black"),
            ):
                accuracy.errorbar(
                    x, y[figure], y[f"{figure}_error"], fmt="none", color=colour, lw=0.7
                )
            errors.vlines(x, 100 * y["ace_low"], 100 * y["ace_high"], color="0.4", lw=0.7)
            for band, (_, colour) in _BANDS.items():
                ends = y[f"true_class_low{band}"], y[f"true_class_high{band}"]
                handles.append(spread.vlines(x, *ends, color=colour, lw=8, zorder=1))
            handles += spread.plot(x, y["true_class_centre"], "o", color="black")
            handles += spread.plot(x, y["true_class_map"], "D", color="black", fillstyle="none")
            labels = ("Sample accuracy", "%", "Probability of the true class")
            for axes, label in zip(plot.axes, labels, strict=True):
                axes.set(xlabel=axis, ylabel=label)
                if not axis:
                    name_classes(axes.xaxis, points, slant=40)
                    axes.set_xlim(-0.6, len(points) - 0.4)
            errors.set_ylim(bottom=0)
            plot.record(entry, **{key: points}, **y)
            names = ["Calculated", "Observed", "Accuracy of the mean", "Residual width", "ACE"]
            names += [*(band for band, _ in _BANDS.values()), "Centre", "MAP"]
            plot.legend(handles, names)
            yield plot


def class_counts(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "How many items one pass gives to each class, as the median and 68% interval over passes, "
        "against the true count with its error from resampling the events. Both networks have the "
        "same architecture, data and schedule."
    )
    for entry, study in comparison.studies("duq_variational"):
        title = "Class counts by dropout and by a variational network"
        plot = _study_plot(entry, study, "duq_counts", title, caption, panels=2, height=3.4)
        classes, true = comparison.classes, _column(study["class_counts"][0], "true")
        x, error = np.arange(len(classes)), _column(study["class_counts"][0], "true_error")
        handles: list[Any]
        for axes, base in zip(plot.axes, (0, true), strict=True):
            handles = [axes.errorbar(x - 0.2, true - base, error, fmt="_", color="black")]
            for rows, (colour, step) in zip(study["class_counts"], _NETWORK_STYLES, strict=True):
                low, middle, high = (_column(rows, k) - base for k in ("low", "predicted", "high"))
                axes.vlines(x + step, low, high, color=colour)
                handles += axes.plot(x + step, middle, "o", color=colour)
            name_classes(axes.xaxis, classes)
        plot.axes[0].set(ylabel="Items")
        plot.axes[1].set(ylabel="Items − true count")
        for point, rows in zip(study["rows"], study["class_counts"], strict=True):
            values = {
                key: _column(rows, key)
                for key in ("true", "true_error", "predicted", "low", "high")
            }
            plot.record(entry, network=point["network"], true_class=classes, **values)
        plot.legend(handles, ["Truth", "Dropout", "Variational"])
        yield plot
