"""`report.html`: a single file that works offline."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lightning_uq import __version__
from lightning_uq.errors import InputError
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.drawing import RenderedFigure
from lightning_uq.report.tables.report_table import ReportTable
from lightning_uq.results.displays import class_colours

# With plotly's 5 MB, these keep the page under 20 MB.
_DISPLAY_BYTES, _IMAGE_BYTES = 6_000_000, 6_000_000
_IMAGE_WIDTH = 1400


@dataclass
class Section:
    """One comparison's part of the page. `slug` names its anchor and its folder of files."""

    comparison: Comparison
    slug: str
    findings: list[str]
    tables: list[ReportTable]
    figures: list[RenderedFigure] = field(default_factory=list)


def render(sections: Sequence[Section], missing: Sequence[str], notes: Sequence[str]) -> str:
    drawn = [section for section in sections if section.figures]
    room = _DISPLAY_BYTES // max(len(drawn), 1)
    displays = {each.slug: _displays(each.comparison, room) for each in drawn}
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("report.html").render(
        sections=sections,
        missing=missing,
        notes=notes,
        displays=displays,
        images=_images(drawn),
        plotly=_plotly() if any(each["methods"] for each in displays.values()) else "",
        version=__version__,
    )


def _images(sections: Sequence[Section]) -> dict[tuple[str, str], str]:
    """Screen-sized copies of the figures to embed. Those past the size limit are only linked."""
    from PIL import Image

    images, room = {}, _IMAGE_BYTES
    for section in sections:
        for figure in section.figures:
            image = Image.open(io.BytesIO(figure.files["png"])).convert("RGB")
            content = io.BytesIO()
            image.thumbnail((_IMAGE_WIDTH, image.height))
            image.quantize(128, Image.Quantize.MAXCOVERAGE).save(content, "png")
            text = base64.b64encode(content.getvalue()).decode()
            if (room := room - len(text)) >= 0:
                images[section.slug, figure.name] = f"data:image/png;base64,{text}"
    return images


def _displays(comparison: Comparison, room: int) -> dict[str, Any]:
    """The event displays of each method's first run, up to `room` bytes in all.

    The first method's most novel events come before the other methods, and theirs come last.
    """
    methods: list[dict[str, Any]] = []
    left_out, waiting = [], []
    for entry in comparison.entries:
        try:
            events, novel = entry.runs[0].displays(), entry.runs[0].novel_displays()
        except (InputError, OSError):
            left_out.append(entry.title)
            continue
        if not methods and _size(events + novel) <= room:
            events, novel = events + novel, []
        room -= _size(events)
        if room < 0:
            left_out.append(entry.title)
        elif events:
            methods.append({"title": entry.title, "events": events})
            waiting.append((events, novel))
    for events, novel in waiting:
        if (room := room - _size(novel)) >= 0:
            events.extend(novel)
    classes = comparison.classes
    colours = class_colours(len(classes))
    return {"classes": classes, "colours": colours, "methods": methods, "left_out": left_out}


def _size(events: list[dict[str, Any]]) -> int:
    return len(json.dumps(events, separators=(",", ":")))


def _plotly() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())
