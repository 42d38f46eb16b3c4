"""PILArNet-like events from Geant4. Needs the `geant4` extra and its physics data."""

from lightning_uq.simulation.workers import simulate

__all__ = ["simulate"]
