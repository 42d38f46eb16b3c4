"""Events, and the files that hold them."""

from lightning_uq.data.description import describe
from lightning_uq.data.event import PARTICLE_CLASSES, SEMANTIC_CLASSES, Event, Particles
from lightning_uq.data.event_files import open_events, sample_path
from lightning_uq.data.preparation import prepare
from lightning_uq.data.readers.products import Products
from lightning_uq.data.shifts import Shift
from lightning_uq.data.store_writer import write_events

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
