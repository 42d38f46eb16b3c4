"""Each voxel's dE/dx, from its path length where the event has one, and else from an estimate."""

import numpy as np

from lightning_uq.detector.recombination import LEAST_DEDX
from lightning_uq.runtime.compiled import njit

# An electron's range in liquid argon is about 0.55 cm × (E / MeV)^1.6, from 20 to 500 keV.
_RANGE_CM, _RANGE_POWER = 0.55, 1.6
_LEAST_MEV = 1e-4


def voxel_dedx(
    keys: np.ndarray, energy: np.ndarray, path_length: np.ndarray | None, pitch_cm: float
) -> np.ndarray:
    """Return dE/dx in MeV/cm, for voxels in the order of their rising `voxel_keys`."""
    if path_length is None:
        return _estimated_dedx(keys, energy, pitch_cm).clip(min=LEAST_DEDX)
    is_known = path_length > 0
    dedx = np.divide(energy, path_length, out=np.zeros(len(energy)), where=is_known)
    if not is_known.all():
        dedx = np.where(is_known, dedx, _estimated_dedx(keys, energy, pitch_cm))
    return dedx.clip(min=LEAST_DEDX)


def _estimated_dedx(keys: np.ndarray, energy: np.ndarray, pitch_cm: float) -> np.ndarray:
    """Take the brightest voxel around each as crossed whole, or as holding a stopped electron.

    A voxel that a track only clips so gets the dE/dx of the track, and not one near 0.
    """
    brightest = _largest_around(keys, energy).clip(min=_LEAST_MEV)
    return brightest / np.minimum(pitch_cm, _RANGE_CM * brightest**_RANGE_POWER)


@njit()
def _largest_around(keys: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return the largest energy among each voxel and its 26 neighbours."""
    largest = energy.copy()
    for x in range(-1, 2):
        for y in range(-1, 2):
            first, step = 0, (x << 32) + (y << 16)
            for voxel in range(len(keys)):
                middle = keys[voxel] + step
                while first < len(keys) and keys[first] < middle - 1:
                    first += 1
                other = first
                while other < len(keys) and keys[other] <= middle + 1:
                    largest[voxel] = max(largest[voxel], energy[other])
                    other += 1
    return largest
