"""One comparison's part of a page."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from lightning_uq.report.comparison import Comparison
from lightning_uq.report.drawing import RenderedFigure
from lightning_uq.report.findings import Answer
from lightning_uq.report.page.questions import OTHER, QUESTIONS, Question, place_of
from lightning_uq.report.tables.report_table import ReportTable


@dataclass(frozen=True)
class Part:
    """A table, a figure or the 3D events, which the reader can fold away.

    Attributes:
        kind: "table", "figure" or "events".
        files: The content of its download for each suffix.
    """

    anchor: str
    kind: str
    name: str
    title: str
    caption: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    table: ReportTable | None = None
    figure: RenderedFigure | None = None


@dataclass
class Section:
    """Findings, tables and figures. `slug` names its anchor and its folder of files.

    Attributes:
        answers: By the key of each question. With them the parts are sorted under the questions.
            Without them, as on a selection's page, the parts follow the findings in order.
    """

    comparison: Comparison
    slug: str
    findings: list[str]
    tables: list[ReportTable]
    figures: list[RenderedFigure] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)

    @cached_property
    def parts(self) -> list[Part]:
        slug, subject = self.slug, self.comparison.title
        tables = [
            Part(f"{slug}-table-{t.name}", "table", t.name, t.title, t.caption, t.files(subject), t)
            for t in self.tables
        ]
        return tables + [
            Part(f"{slug}-figure-{f.name}", "figure", f.name, f.title, f.caption, f.files, None, f)
            for f in self.figures
        ]

    def by_question(self, *, has_events: bool) -> Iterator[tuple[Question, list[Part]]]:
        """Every question that has an answer or a part, with its parts in order."""
        parts = list(self.parts)
        if has_events:
            parts.append(Part(f"{self.slug}-events", "events", "events", "The events in 3D"))
        parts.sort(key=lambda each: place_of(each.name))
        groups = {key: list(own) for key, own in groupby(parts, lambda p: place_of(p.name)[0])}
        for number, question in enumerate((*QUESTIONS, OTHER)):
            if number in groups or question.key in self.answers:
                yield question, groups.get(number, [])
