"""The tracks and energy deposits of one Geant4 event, before voxelisation and labelling."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Track(NamedTuple):
    """One Geant4 track. A generated particle has parent 0 and process `primary`."""

    parent: int
    pdg: int
    process: str
    kinetic_energy: float


@dataclass(frozen=True)
class History:
    """Tracks by id, parents first, and one deposit per row of the arrays.

    Generated particle k has id k + 1. A deposit is spread evenly from `start` to `stop`, in mm
    from the image's low corner, and is shorter than a voxel. Energies are MeV and times are ns.
    """

    tracks: dict[int, Track]
    track: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    time: np.ndarray
    energy: np.ndarray

    def cut_at_voxel_faces(self, pitch: float) -> "History":
        """Return the same deposits, cut into pieces that each lie within one voxel."""
        step = self.stop - self.start
        first, last = self.start // pitch, self.stop // pitch
        to_face = np.maximum(first, last) * pitch - self.start
        crossings = np.divide(to_face, step, out=np.ones_like(step), where=first != last)
        cuts = np.pad(np.sort(crossings), [(0, 0), (1, 1)], constant_values=(0, 1))
        row, piece = np.nonzero(np.diff(cuts) > 0)
        low, high = cuts[row, piece], cuts[row, piece + 1]
        return History(
            tracks=self.tracks,
            track=self.track[row],
            start=self.start[row] + low[:, None] * step[row],
            stop=self.start[row] + high[:, None] * step[row],
            time=self.time[row],
            energy=self.energy[row] * (high - low),
        )
