"""Draws one event in 3D, with a model's prediction for each of its voxels."""

import math
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_uq.data.event import Event
from lightning_uq.errors import InputError
from lightning_uq.prediction import BatchPrediction

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLOURS = ("predicted", "label", "entropy")
_GREY = "#BBBBBB"


def event_figure(
    event: Event, voxel_items: np.ndarray, prediction: BatchPrediction, colour: str
) -> "Figure":
    """`voxel_items` has each voxel's `item`. Voxels of no predicted item are grey."""
    from plotly.colors import qualitative
    from plotly.graph_objects import Figure

    if colour not in _COLOURS:
        raise InputError(f"colour must be one of {', '.join(_COLOURS)}, not {colour!r}")
    names = [*map(escape, prediction.classes), "unknown"]
    row_of = {item: row for row, item in enumerate(prediction.item.tolist())}
    rows = np.array([row_of.get(item, -1) for item in voxel_items.tolist()], int)
    predicted, label = prediction.predicted.numpy(), prediction.label.numpy()
    confidence = prediction.probs.numpy()[np.arange(len(predicted)), predicted]
    hover = [
        f"{names[answer]}, probability {p:.3f}<br>entropy {entropy:.3f}<br>true: {names[truth]}"
        for answer, p, entropy, truth in zip(
            predicted, confidence, prediction.entropy.tolist(), label, strict=True
        )
    ]
    hover.append("no prediction")
    layout = {"scene": {"aspectmode": "data"}, "legend": {"itemsizing": "constant"}}
    # That button uploads the event to Plotly's server.
    figure = Figure(layout=layout | {"modebar": {"remove": ["sendChartToCloud"]}})
    # The last value is for the voxels of no item. Wrong items are drawn larger.
    sizes = np.where(np.append((label >= 0) & (label != predicted), False), 9, 4)

    def add(name: str, shown: np.ndarray, **marker: Any) -> None:
        if shown.any():
            x, y, z = event.coords[shown].T
            text = [hover[row] for row in rows[shown]]
            marker |= {"size": sizes[rows[shown]], "opacity": 1, "line": {"width": 0}}
            points = {"mode": "markers", "marker": marker, "hovertext": text}
            figure.add_scatter3d(x=x, y=y, z=z, name=name, showlegend=True, **points)

    if colour == "entropy":
        shown, most = rows >= 0, math.log(len(prediction.classes))
        values, bar = prediction.entropy.numpy()[rows[shown]], {"title": "nats", "len": 0.6}
        add("entropy", shown, color=values, colorscale="Viridis", cmin=0, cmax=most, colorbar=bar)
    else:
        classes = np.append(predicted if colour == "predicted" else label, -1)[rows]
        shown = classes >= 0
        for number, name in enumerate(names[:-1]):
            add(name, classes == number, color=qualitative.Safe[number % len(qualitative.Safe)])
    add("no label" if colour == "label" else "no prediction", ~shown, color=_GREY)
    return figure
