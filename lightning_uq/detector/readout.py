"""Diffuses charge among voxels, and applies the noise, the threshold and the dead channels.

A random number is a hash of the event's seed and of a voxel or channel. So it stays the same when
a nuisance moves, whichever other voxels come and go.
"""

import math

import numba
import numpy as np
from scipy.special import ndtri

from lightning_uq.runtime.compiled import njit

# Equally likely values of a standard normal, which reach 4σ. Looking one up is the quickest draw.
_NORMAL_BITS = 14
_NORMALS = ndtri((np.arange(2**_NORMAL_BITS) + 0.5) / 2**_NORMAL_BITS).astype(np.float32)
_REACH_IN_SIGMAS = 3.5
# A share of a deposit is dropped if it is under this part of the threshold, or one electron.
_NEGLIGIBLE = 0.005


def read_out(
    coords: np.ndarray,
    charge: np.ndarray,
    energy: np.ndarray,
    *,
    sigmas: np.ndarray,
    volume: np.ndarray,
    grid: tuple[int, int, int],
    noise: float,
    smearing: float,
    threshold: float,
    dead_fraction: float,
    has_pixels: bool,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lit voxels' coordinates and energies, and the deposit that labels each.

    That is a voxel's own deposit if it has one, and else the one that gives it the most charge.
    On wires, the fit of a hit takes in its tails. So the charge of a voxel below the threshold
    counts for the voxel that most of it came from, if that is lit. A pixel loses such charge.

    Args:
        coords: `[deposits, 3]`, sorted by x, then y, then z.
        charge: The electrons of each deposit that reach the anode, times the gain.
        energy: What the calibration makes of that charge, in MeV.
        sigmas: `[planes, 2]`, the diffusion along and across x in voxels, for each x from the
            first deposit's to the last one's.
        volume: The drift volume of each of those planes.
        grid: Charge lights no new voxel outside it.
        noise: In electrons.
        smearing: Further noise, as a share of a voxel's charge.
        threshold: In electrons.
        dead_fraction: The chance that a channel is dead.
        has_pixels: Whether a channel sees one y and z, and not all of one z.
        seed: The event's seed.
    """
    reach = max(1, math.ceil(_REACH_IN_SIGMAS * sigmas.max()))
    least = max(1.0, _NEGLIGIBLE * threshold)
    settings = tuple(map(float, (least, noise, smearing, threshold, dead_fraction)))
    deposits = coords.astype(np.int64), charge, energy, _shares(sigmas, reach), volume
    lit, values = _sweep(*deposits, np.array(grid, np.int64), settings, has_pixels, seed, _NORMALS)
    return lit[:, :3].astype(np.int32), values.astype(np.float32), lit[:, 3]


@njit()
def _shares(sigmas: np.ndarray, reach: int) -> np.ndarray:
    """Return `[planes, 2, 2 reach + 1]`: how an evenly filled voxel spreads along one axis."""
    shares = np.zeros((len(sigmas), 2, 2 * reach + 1), np.float32)
    for row in range(len(sigmas)):
        for axis in range(2):
            sigma = sigmas[row, axis]
            # The outermost voxels take the tails.
            beyond = 0.0
            for step in range(reach, 0, -1):
                further = _tail(step - 1, sigma) - _tail(step, sigma)
                shares[row, axis, reach - step] = shares[row, axis, reach + step] = further - beyond
                beyond = further
            shares[row, axis, reach] = 1 - 2 * beyond
    return shares


@numba.njit(inline="always")
def _tail(distance: int, sigma: float) -> float:
    """Integrate, from `distance` on, the chance that a Gaussian step is longer."""
    if sigma == 0:
        return 0.0
    z = distance / sigma
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return sigma * (density - z * math.erfc(z / math.sqrt(2)) / 2)


@njit()
def _sweep(
    coords: np.ndarray,
    charge: np.ndarray,
    energy: np.ndarray,
    shares: np.ndarray,
    volume: np.ndarray,
    grid: np.ndarray,
    settings: tuple[float, ...],
    has_pixels: bool,
    seed: int,
    normals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Read out one plane of x after another, so that the sums stay in the processor's cache."""
    least, noise, smearing, threshold, dead_fraction = settings
    count, reach, xs = len(coords), shares.shape[2] // 2, coords[:, 0].copy()
    lit, values, found = np.empty((4 * count, 4), np.int64), np.empty(4 * count), 0
    # By the first deposit of each voxel: its row in `lit`, and the energy of its tails.
    site, lit_row, tails = _first_in_voxel(coords), np.full(count, -1), np.zeros(count)
    for x in range(xs[0] - reach, xs[-1] + reach + 1):
        first, stop = np.searchsorted(xs, x - reach), np.searchsorted(xs, x + reach + 1)
        if first == stop:
            continue
        cells, sums = _plane(x, first, stop, coords, charge, energy, shares, least)
        if found + len(cells) > len(values):
            lit = np.concatenate((lit, np.empty((found + len(cells), 4), np.int64)))
            values = np.concatenate((values, np.empty(found + len(cells))))
        for cell in range(len(cells)):
            y, z, largest, own = cells[cell, 0], cells[cell, 1], cells[cell, 2], cells[cell, 3]
            total, mev, row = sums[cell, 0], sums[cell, 1], own if own >= 0 else largest
            is_inside = 0 <= x < grid[0] and 0 <= y < grid[1] and 0 <= z < grid[2]
            channel = _hash(~seed, volume[xs[row] - xs[0]], y if has_pixels else 0, z)
            if total <= 0 or not (is_inside or own >= 0) or channel < dead_fraction * 2.0**64:
                continue
            spread = math.sqrt(noise**2 + (smearing * total) ** 2) if smearing else noise
            draw = np.int64(_hash(seed, x, y, z) >> np.uint64(64 - _NORMAL_BITS))
            measured = total + spread * normals[draw]
            if measured < threshold or measured <= 0:
                tails[site[largest]] += mev
                continue
            lit[found, 0], lit[found, 1], lit[found, 2], lit[found, 3] = x, y, z, row
            values[found] = mev * measured / total
            if own >= 0:
                lit_row[site[own]] = found
            found += 1
    for deposit in range(count):
        if lit_row[deposit] >= 0 and not has_pixels:
            values[lit_row[deposit]] += tails[deposit]
    return lit[:found], values[:found]


@numba.njit
def _first_in_voxel(coords: np.ndarray) -> np.ndarray:
    first = np.arange(len(coords))
    for row in range(1, len(coords)):
        here, before = coords[row], coords[row - 1]
        if here[0] == before[0] and here[1] == before[1] and here[2] == before[2]:
            first[row] = first[row - 1]
    return first


@numba.njit
def _plane(
    x: int,
    first: int,
    stop: int,
    coords: np.ndarray,
    charge: np.ndarray,
    energy: np.ndarray,
    shares: np.ndarray,
    least: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Sum what some deposits put into the plane at x.

    Returns:
        For each voxel its y, z, largest contributor and own deposit or −1; and its charge, its
        energy and the charge from that contributor.
    """
    reach, size, used = shares.shape[2] // 2, 64, 0
    while size <= (stop - first) * shares.shape[2] ** 2:
        size *= 2
    # A hash table, with open addressing, of the rows of `cells`.
    table = np.full(size, -1, np.int32)
    cells, sums = np.empty((size, 4), np.int32), np.empty((size, 3))
    for row in range(first, stop):
        step_x, mev = x - coords[row, 0], energy[row] / max(charge[row], 1e-30)
        plane = coords[row, 0] - coords[0, 0]
        in_plane = charge[row] * shares[plane, 0, step_x + reach]
        for step_y in range(-reach, reach + 1):
            in_line = in_plane * shares[plane, 1, step_y + reach]
            is_own_line = step_x == 0 and step_y == 0
            if in_line * shares[plane, 1, reach] < least and not is_own_line:
                continue
            for step_z in range(-reach, reach + 1):
                part = in_line * shares[plane, 1, step_z + reach]
                is_own = is_own_line and step_z == 0
                if part < least and not is_own:
                    continue
                y, z = coords[row, 1] + step_y, coords[row, 2] + step_z
                slot = ((y * 2654435761 + z * 2246822519) >> 11) & (size - 1)
                cell = table[slot]
                while cell >= 0 and (cells[cell, 0] != y or cells[cell, 1] != z):
                    slot = (slot + 1) & (size - 1)
                    cell = table[slot]
                if cell < 0:
                    cell = table[slot] = used
                    cells[cell, 0], cells[cell, 1], cells[cell, 2], cells[cell, 3] = y, z, row, -1
                    sums[cell, 0] = sums[cell, 1] = sums[cell, 2] = 0
                    used += 1
                sums[cell, 0] += part
                sums[cell, 1] += part * mev
                if part > sums[cell, 2]:
                    sums[cell, 2], cells[cell, 2] = part, row
                if is_own and (cells[cell, 3] < 0 or charge[row] > charge[cells[cell, 3]]):
                    cells[cell, 3] = row
    return cells[:used], sums[:used]


@numba.njit
def _hash(seed: int, x: int, y: int, z: int) -> np.uint64:
    """Return 64 random bits for a place, by the mixing function of SplitMix64."""
    place = (np.int64(x) << 36) + (np.int64(y) << 18) + np.int64(z)
    bits = np.uint64(seed) + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
