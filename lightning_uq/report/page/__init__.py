"""`report.html`: a single file that works offline."""

from lightning_uq.report.page.html import render
from lightning_uq.report.page.section import Section

__all__ = ["Section", "render"]
