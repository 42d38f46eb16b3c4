"""`score`: all metrics for any model's saved predictions."""

from lightning_uq.scoring.scores import score

__all__ = ["score"]
