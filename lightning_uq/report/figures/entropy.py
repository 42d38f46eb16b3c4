"""How the entropy tells right answers from wrong ones, and what it is made of."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.patches import Patch

from lightning_uq.metrics.weights import as_counts
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.figures.canvas import GUIDE, Plot, escape_label, line_style
from lightning_uq.report.palette import method_colour


def distributions(comparison: Comparison) -> Plot:
    caption = (
        "The entropy of right and of wrong answers, each as shares of its own total over all "
        "seeds. W1 is the distance between the two."
    )
    entries = comparison.entries
    plot = Plot("entropy", "Entropy of right and wrong answers", caption, len(entries), sharey=True)
    for axes, entry in zip(plot.axes, entries, strict=True):
        edges = entry.mean("entropy", "edges")
        right, wrong = (entry.stack("entropy", name).sum(axis=0) for name in ("right", "wrong"))
        accuracy, w1 = (entry.values(metric).mean() for metric in ("accuracy", "w1"))
        axes.stairs(right / (right.sum() or 1), edges, fill=True, color="0.8")
        axes.stairs(wrong / (wrong.sum() or 1), edges, color=method_colour(entry.method), lw=1.5)
        distance = f"W1 {w1:.3f}" if np.isfinite(w1) else "W1 undefined"
        axes.set_title(f"{escape_label(entry.title)}\naccuracy {accuracy:.3f}, {distance}")
        axes.set(xlabel="Entropy (nats)", ylabel="Share of answers", yscale="log", ylim=(1e-4, 1.5))
        counts = {"right": as_counts(right), "wrong": as_counts(wrong)}
        plot.record(entry, low=edges[:-1], high=edges[1:], **counts, accuracy=accuracy, w1=w1)
    plot.legend([Patch(color="0.8"), Patch(fill=False, lw=1.5)], ["Right", "Wrong"])
    return plot


def roc_and_rejection(comparison: Comparison) -> Plot:
    caption = (
        "A cut keeps the answers of low entropy. Left: how many right and wrong answers it keeps; "
        "the area is the AUROC. Right: the accuracy of what is kept. Curves are means over seeds."
    )
    plot = Plot("roc_rejection", "ROC and rejection curves", caption, 2, height=3.6)
    roc, rejection = plot.axes
    for entry in comparison.entries:
        kept, accuracy = entry.mean("roc"), entry.mean("rejection")
        shares, style = np.linspace(0, 1, len(kept)), line_style(entry, markevery=20)
        roc.plot(shares, kept, **style)
        rejection.plot(100 * shares, accuracy, **style)
        plot.record(entry, curve="roc", x=shares, y=kept)
        plot.record(entry, curve="rejection", x=shares, y=accuracy)
    if not any(np.isfinite(entry.mean("roc")).any() for entry in comparison.entries):
        plot.mark_empty(roc, "Undefined without both\nright and wrong answers")
    roc.plot([0, 1], [0, 1], **GUIDE)
    roc.set(xlabel="Share of wrong answers kept", ylabel="Share of right answers kept")
    rejection.set(xlabel="Answers rejected (%)", ylabel="Accuracy of those kept")
    plot.method_legend(comparison.entries)
    return plot


def parts(comparison: Comparison) -> Plot | None:
    if not (entries := [entry for entry in comparison.entries if entry.has("parts")]):
        return None
    caption = (
        "The aleatoric part is the entropy of one member, pass or draw, and the epistemic part "
        "comes from their disagreement. The lowest cells also hold all that lies below them."
    )
    title = "Aleatoric against epistemic entropy"
    plot = Plot("entropy_parts", title, caption, len(entries), columns=3, height=2.9)
    counts = [entry.mean("parts", "items") for entry in entries]
    shares = [each / each.sum() for each in counts]
    scale = LogNorm(min(0.1, *(s[s > 0].min() for s in shares)), max(map(np.max, shares)))
    for axes, entry, share in zip(plot.axes, entries, shares, strict=True):
        edges = entry.mean("parts", "edges")
        mesh = axes.pcolormesh(edges, edges, share.T, norm=scale, cmap="cividis", rasterized=True)
        axes.plot(edges, edges, **GUIDE)
        axes.set(xscale="log", yscale="log", title=escape_label(entry.title))
        axes.set(xlabel="Aleatoric (nats)", ylabel="Epistemic (nats)")
        axes.set(xticks=[1e-6, 1e-4, 1e-2, 1], yticks=[1e-6, 1e-4, 1e-2, 1])
        axes.minorticks_off()
        x, y = np.nonzero(share)
        plot.record(entry, aleatoric_low=edges[x], epistemic_low=edges[y], share=share[x, y])
    plot.figure.colorbar(mesh, ax=plot.axes, label="Share of items", aspect=35)
    return plot
