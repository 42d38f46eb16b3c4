"""Tables, figures and `report.html`, made from saved results alone."""

from lightning_uq.report.builder import report

__all__ = ["report"]
