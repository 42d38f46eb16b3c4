"""Fills in the page's template."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lightning_uq import __version__
from lightning_uq.report.page.downloads import embed
from lightning_uq.report.page.events import event_views
from lightning_uq.report.page.section import Section
from lightning_uq.report.page.terms import terms_of

# With plotly's 5 MB and the tables' text, these keep the page under 20 MB.
_EVENT_BYTES, _ALL_BYTES = 5_000_000, 13_500_000


def render(sections: Sequence[Section], missing: Sequence[str], notes: Sequence[str]) -> str:
    drawn = [section for section in sections if section.figures]
    views: dict[str, dict[str, Any]] = {}
    used = 0
    for left, section in zip(range(len(drawn), 0, -1), drawn, strict=True):
        if view := event_views(section.comparison, (_EVENT_BYTES - used) // left):
            views[section.slug] = view
            used += view["bytes"]
    templates = Environment(
        loader=PackageLoader("lightning_uq.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals["terms_of"] = terms_of
    downloads, pictures = embed([p for each in sections for p in each.parts], _ALL_BYTES - used)
    return templates.get_template("report.html").render(
        sections=sections,
        outlines={s.slug: list(s.by_question(has_events=s.slug in views)) for s in sections},
        missing=missing,
        notes=notes,
        views=views,
        downloads=downloads,
        pictures=pictures,
        plotly=_plotly() if views else "",
        version=__version__,
    )


def _plotly() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())
