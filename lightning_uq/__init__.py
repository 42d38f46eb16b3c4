"""Uncertainty quantification for neural networks on liquid-argon TPC data."""

from lightning_uq.errors import InputError, TrialError

__version__ = "0.3.0"
__all__ = ["InputError", "TrialError", "__version__"]
