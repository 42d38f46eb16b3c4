"""Draws the figures of each comparison, as PNG, PDF and CSV files."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_uq.report.comparison import Comparison
from lightning_uq.runtime.processes.pool import map_on_cores
from lightning_uq.runtime.progress import progress
from lightning_uq.runtime.spreadsheet import as_csv

_DPI = 200


@dataclass(frozen=True)
class RenderedFigure:
    """A finished figure. `files` maps each suffix to the file's content."""

    name: str
    title: str
    caption: str
    files: dict[str, bytes]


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
        return [_saved(plot) for plot in (made if isinstance(made, Iterator) else [made]) if plot]


def _saved(plot: Any) -> RenderedFigure:
    files = {"csv": as_csv(plot.records).encode()}
    # With a layout engine attached, each savefig would lay the figure out and draw it twice.
    plot.figure.set_dpi(_DPI)
    plot.figure.get_layout_engine().execute(plot.figure)
    plot.figure.set_layout_engine(None)
    for suffix, metadata in (("png", {"Software": None}), ("pdf", {"CreationDate": None})):
        content = io.BytesIO()
        plot.figure.savefig(content, format=suffix, dpi=_DPI, metadata=metadata)
        files[suffix] = content.getvalue()
    return RenderedFigure(plot.name, plot.title, plot.caption, files)
