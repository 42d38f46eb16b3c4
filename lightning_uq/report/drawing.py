"""Draws the figures of each comparison, as PNG, PDF and CSV files."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.quantities import in_task_words, item_noun
from lightning_uq.runtime.processes.pool import map_on_cores
from lightning_uq.runtime.progress import progress
from lightning_uq.runtime.spreadsheet import as_csv

DPI = 200
# In inches. On a phone, the text of a wider panel would be too small.
_WIDEST_CROP = 5.0


@dataclass(frozen=True)
class RenderedFigure:
    """A finished figure. `files` maps each suffix to the file's content.

    Attributes:
        crops: Its panels and legend entries, as left, top, width and height in inches, for a narrow
            screen to stack. There are none if a panel cannot be read without its neighbours.
    """

    name: str
    title: str
    caption: str
    files: dict[str, bytes]
    crops: Sequence[Sequence[float]] = ()


def draw(comparisons: Sequence[Comparison]) -> Iterator[list[RenderedFigure]]:
    """The figures of each comparison."""
    # Imported here, since most commands that load this package draw nothing.
    from lightning_uq.report.figures import FIGURES

    jobs = [(each, figure) for each in comparisons for figure in FIGURES]
    # A worker process takes about as long to start as one comparison takes to draw.
    results = map_on_cores(draw_figure, jobs, workers=1 if len(comparisons) == 1 else None)
    done = list(progress(results, label="drawing", unit="figure", total=len(jobs)))
    for first in range(0, len(jobs), len(FIGURES)):
        yield [each for part in done[first : first + len(FIGURES)] for each in part]


def draw_figure(job: tuple[Comparison, Callable[[Comparison], Any]]) -> list[RenderedFigure]:
    from matplotlib import style

    from lightning_uq.report.figures.canvas import STYLE

    comparison, figure = job
    with style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        made = figure(comparison)
        plots = made if isinstance(made, Iterator) else [made]
        return [_saved(plot, item_noun(comparison.task)) for plot in plots if plot]


def _saved(plot: Any, noun: str) -> RenderedFigure:
    for axes in plot.figure.axes:
        for label in (axes.title, axes.xaxis.label, axes.yaxis.label):
            label.set_text(in_task_words(label.get_text(), noun))
    files = {"csv": as_csv(plot.records).encode()}
    # With a layout engine attached, each savefig would lay the figure out and draw it twice.
    plot.figure.set_dpi(DPI)
    plot.figure.get_layout_engine().execute(plot.figure)
    plot.figure.set_layout_engine(None)
    for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", {"Software": None})):
        content = io.BytesIO()
        plot.figure.savefig(content, format=suffix, dpi=DPI, metadata=metadata)
        files[suffix] = content.getvalue()
    title, caption = (in_task_words(text, noun) for text in (plot.title, plot.caption))
    return RenderedFigure(plot.name, title, caption, files, _crops(plot))


def _crops(plot: Any) -> list[list[float]]:
    figure = plot.figure
    if not all(axes.get_xlabel() and axes.get_ylabel() for axes in plot.axes):
        return []
    boxes = [_extent(axes) for axes in figure.axes]
    if max(box.width for box in boxes) > _WIDEST_CROP * DPI:
        return []
    for legend in figure.legends:
        for text in legend.get_texts():
            box, em = text.get_window_extent().padded(0.02 * DPI), text.get_size() / 72 * DPI
            box.x0 -= (legend.handlelength + legend.handletextpad) * em
            box.x1 += em
            boxes.append(box)
    top = figure.bbox.height
    return [[round(x / DPI, 3) for x in (b.x0, top - b.y1, b.width, b.height)] for b in boxes]


def _extent(axes: Any) -> Any:
    """A drawn panel's box. Its labels lie outside its ticks, which are slow to measure."""
    texts = (axes.title, axes.xaxis.label, axes.yaxis.label, axes.yaxis.offsetText)
    boxes = [text.get_window_extent().padded(0.03 * DPI) for text in texts if text.get_text()]
    # The labels of the outermost ticks overhang the frame.
    return axes.bbox.union([axes.bbox.padded(0.1 * DPI, 0.06 * DPI), *boxes])
