"""The interface to the products of one larcv file, which larcv2 and larcv3 each implement."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.data.readers.containers import wrap_read_errors

PARTICLE_FIELDS = ("pdg", "shape", "trackid", "parent_trackid", "parent_pdg", "ancestor_trackid")
NEWER_FIELDS = ("group_id", "interaction_id")
OPTIONAL_FIELDS = ("id", "energy_init")
# Each is `[particles, 4]`: x, y, z and the time.
POINT_FIELDS = ("first_step", "last_step")

Truth = dict[str, np.ndarray]


@dataclass(frozen=True)
class Voxels:
    """One event of a sparse3d product, or with `sizes` of a cluster3d one, cluster by cluster."""

    ids: np.ndarray
    values: np.ndarray
    grid: tuple[int, int, int]
    sizes: np.ndarray | None = None


class ProductFile(ABC):
    """One larcv file, which may hold only some of its events' products.

    Attributes:
        axis_order: `F` where x is the fastest axis of a voxel id, and `C` where z is.
        entries: The number of events of every product, by its name.
    """

    format: str
    axis_order: Any

    def __init__(self, path: Path) -> None:
        self.path = path
        with wrap_read_errors(path):
            self.entries = self._entries()

    @abstractmethod
    def _entries(self) -> dict[str, int]: ...

    @abstractmethod
    def event_ids(self) -> np.ndarray:
        """Return the run, subrun and event number of each entry. It is empty if there are none."""

    @abstractmethod
    def open(self, products: Collection[str]) -> Any:
        """Return the handle through which these products are read."""

    @abstractmethod
    def voxels(self, handle: Any, product: str, entry: int) -> Voxels: ...

    @abstractmethod
    def frame(self, handle: Any, product: str, entry: int) -> np.ndarray | None:
        """Return the low corner and the voxel size, `[2, 3]`, of an image that is not empty."""

    @abstractmethod
    def truth(self, handle: Any, product: str, entry: int) -> Truth:
        """Read the `PARTICLE_FIELDS`, and any `NEWER_FIELDS` and `OPTIONAL_FIELDS`."""

    @abstractmethod
    def points(self, handle: Any, product: str, entry: int) -> Truth:
        """Read the `POINT_FIELDS` that the product has."""

    def linked_files(self, products: Collection[str]) -> list[Path]:
        """Return the other files that these products' data lies in."""
        return []
