"""What the report says in words: what was run, and its answer to each of the reader's questions."""

from lightning_uq.report.findings.questions import Answer, answers
from lightning_uq.report.findings.statements import findings

__all__ = ["Answer", "answers", "findings"]
