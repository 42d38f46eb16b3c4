"""A detector's response, from an `Event` of deposited energies to one of measured energies."""

from lightning_uq.detector.preset import NUISANCES, Preset, load_preset
from lightning_uq.detector.response import Response

__all__ = ["NUISANCES", "Preset", "Response", "load_preset"]
