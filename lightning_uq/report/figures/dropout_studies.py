"""The dropout significance as the rate, the network or the test images change."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.figures.canvas import SLANTED, Plot, name_classes
from lightning_uq.report.figures.dropout import BLUE, GREEN, RED, column, study_plot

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
)
# The colour and the sideways offset of the dropout network, and of the variational one.
_NETWORK_STYLES = (BLUE, 0), (RED, 0.2)


def sweeps(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "Left: the sample's calculated accuracy, the share of passes that are right, and the "
        "accuracy of their mean. Centre: the closure's width, beside the true calibration error. "
        "The first needs the labels and can stay small while the second grows. Right: the "
        "probability of the true class with its 68% interval, as means over items."
    )
    for name, (subject, key, axis) in _SWEEPS.items():
        for entry, study in comparison.studies(f"duq_{name}"):
            title = f"Dropout significance against {subject}"
            plot = study_plot(entry, study, f"duq_{name}", title, caption, panels=3, height=3.4)
            points = [row[key] for row in study["rows"]]
            y = {k: column(study["rows"], k) for k in _KEYS}
            x, line = (points, "-") if axis else (np.arange(len(points)), "")
            accuracy, errors, spread = plot.axes
            handles = [
                *accuracy.plot(x, y["calculated"], f"o{line}", color=BLUE),
                *accuracy.plot(x, y["observed"], f"x{line}", color=RED),
                *accuracy.plot(x, y["accuracy"], f"_{line}", color="black", lw=0.7, markersize=8),
                *errors.plot(x, 100 * y["residual_width"], f"s{line}", color=GREEN),
                *errors.plot(x, 100 * y["ace"], f"^{line}", color="0.4"),
            ]
            spread.vlines(x, y["true_class_low"], y["true_class_high"], color="black", lw=1)
            spread.plot(x, y["true_class_centre"], "o", color="black")
            labels = ("Sample accuracy", "%", "Probability of the true class")
            for axes, label in zip(plot.axes, labels, strict=True):
                axes.set(xlabel=axis, ylabel=label)
                if not axis:
                    name_classes(axes.xaxis, points, rotation=40, **SLANTED)
                    axes.set_xlim(-0.6, len(points) - 0.4)
            errors.set_ylim(bottom=0)
            plot.record(entry, **{key: points}, **y)
            names = ["Calculated", "Observed", "Accuracy of the mean", "Residual width", "ACE"]
            plot.legend(handles, names)
            yield plot


def class_counts(comparison: Comparison) -> Iterator[Plot]:
    caption = (
        "How many items one pass gives to each class, as the median and 68% interval over passes, "
        "against the true count with its Poisson error. Both networks have the same architecture, "
        "data and schedule."
    )
    for entry, study in comparison.studies("duq_variational"):
        title = "Class counts by dropout and by a variational network"
        plot = study_plot(entry, study, "duq_counts", title, caption, panels=2, height=3.4)
        classes, true = comparison.classes, column(study["class_counts"][0], "true")
        x = np.arange(len(classes))
        handles: list[Any]
        for axes, base in zip(plot.axes, (0, true), strict=True):
            handles = [axes.errorbar(x - 0.2, true - base, np.sqrt(true), fmt="_", color="black")]
            for rows, (colour, step) in zip(study["class_counts"], _NETWORK_STYLES, strict=True):
                low, middle, high = (column(rows, k) - base for k in ("low", "predicted", "high"))
                axes.vlines(x + step, low, high, color=colour)
                handles += axes.plot(x + step, middle, "o", color=colour)
            name_classes(axes.xaxis, classes)
        plot.axes[0].set(ylabel="Items")
        plot.axes[1].set(ylabel="Items − true count")
        for point, rows in zip(study["rows"], study["class_counts"], strict=True):
            values = {key: column(rows, key) for key in ("true", "predicted", "low", "high")}
            plot.record(entry, network=point["network"], true_class=classes, **values)
        plot.legend(handles, ["Truth", "Dropout", "Variational"])
        yield plot
