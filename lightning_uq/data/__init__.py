"""Events, and the files that hold them."""

from lightning_uq.data.describing import describe
from lightning_uq.data.event import PARTICLE_CLASSES, SEMANTIC_CLASSES, Event, Particles
from lightning_uq.data.preparing import prepare
from lightning_uq.data.readers.products import Products
from lightning_uq.data.readers.store import write_events
from lightning_uq.data.shifts import Shift
from lightning_uq.data.sources import open_events, sample_path

__all__ = [
    "PARTICLE_CLASSES",
    "SEMANTIC_CLASSES",
    "Event",
    "Particles",
    "Products",
    "Shift",
    "describe",
    "open_events",
    "prepare",
    "sample_path",
    "write_events",
]
