"""Tables, figures and `report.html`, made from saved results alone."""

from lightning_uq.report.building import report

__all__ = ["report"]
