"""The response on voxels, beside the same physics applied to each of Geant4's steps.

python -m benchmarks.detector_steps [events]

The reference shares no code with the response. It recombines each step at its own dE/dx, and drifts
clusters of electrons from random points along it. Both have no noise and no dead channels.
"""

import sys
from dataclasses import replace

import numpy as np
from tabulate import tabulate

from lightning_uq.data import Event
from lightning_uq.data.event import voxel_keys
from lightning_uq.detector import Response, load_preset
from lightning_uq.simulation.generators import GENERATORS
from lightning_uq.simulation.history import History
from lightning_uq.simulation.labelling import label_image

QUIET = replace(load_preset("icarus"), noise_electrons=0, dead_fraction=0)
CASES = {
    "nominal": {},
    "gain +5%": {"gain": 1.05},
    "recombination +2σ": {"beta": 0.22},
    "uncorrected 3 ms": {"corrected_ms": np.inf},
}
RESPONSES = {
    "nominal": Response(QUIET),
    "gain +5%": Response(QUIET, {"gain": 2.5}),
    "recombination +2σ": Response(QUIET, {"recombination": 2}),
    "uncorrected 3 ms": Response(QUIET, uncorrected_lifetime_ms=3),
}
_CLUSTERS = 60


def from_steps(history: History, pixels: int, gain=1.0, beta=0.204, corrected_ms=3.0):
    """Return the keys of the voxels above threshold, and the calibrated energy of the event."""
    rng = np.random.default_rng(0)
    step = history.stop - history.start
    length_cm = np.linalg.norm(step, axis=1) / 10
    dedx = np.where(length_cm > 0, history.energy / length_cm.clip(min=1e-12), 2.1).clip(min=1)
    x_cm = (history.start[:, 0] + step[:, 0] / 2) / 10
    time_ms = np.abs((x_cm + 148.2) % 296.4 - 148.2) / 157.6
    true, nominal = beta / (1.396 * 0.4938), 0.204 / (1.396 * 0.4938)
    collected = np.log(0.904 + true * dedx) / (true * dedx) * np.exp(-time_ms / 3) * gain
    corrected = collected * np.exp(time_ms / corrected_ms)
    limits = np.log(0.904 + nominal * np.array([1, 50])) / nominal
    visible = (corrected * dedx).clip(*limits)
    energy = history.energy * corrected * (np.exp(nominal * visible) - 0.904) / nominal / visible

    sigma_mm = 10 * np.sqrt(2 * np.outer(time_ms / 1000, [4.0, 8.8, 8.8]))
    along = rng.random((_CLUSTERS, len(step), 1))
    points = history.start + along * step + rng.normal(size=(_CLUSTERS, *step.shape)) * sigma_mm
    cells = (points.reshape(-1, 3) // 3).astype(np.int64)
    keys, voxel = np.unique(voxel_keys(cells.clip(0, pixels - 1)), return_inverse=True)
    charge = (
        np.bincount(voxel, np.tile(history.energy * collected / 23.6e-6, _CLUSTERS)) / _CLUSTERS
    )
    return keys[charge >= QUIET.threshold_electrons], energy.sum()


def compared(history: History, event: Event) -> np.ndarray:
    """Return `[cases, 7]`: the steps' voxels and energy, then ours, and the voxels of both.

    The last two are the voxels and energy from the estimated path lengths.
    """
    rows = []
    for name, settings in CASES.items():
        keys, energy = from_steps(history, event.grid[0], **settings)
        ours, guess = (RESPONSES[name](each) for each in (event, replace(event, path_length=None)))
        shared = np.isin(voxel_keys(ours.coords), keys).sum()
        rows.append(
            [
                len(keys),
                energy,
                len(ours),
                ours.energy.sum(),
                shared,
                len(guess),
                guess.energy.sum(),
            ]
        )
    return np.array(rows)


def main() -> None:
    from lightning_uq.simulation.transport import ArgonCube

    generate, pixels = GENERATORS["multi"]
    cube, total = ArgonCube(3.0 * pixels), 0
    for number in range(int(sys.argv[1]) if len(sys.argv) > 1 else 20):
        rng = np.random.default_rng(number)
        primaries = generate(rng, 3.0 * pixels)
        history = cube.transport(primaries, rng)
        total += compared(history, label_image(history, primaries, pixels))
    voxels, energy, ours, our_energy, shared, guess, guess_energy = total.T
    columns = {
        "Case": list(CASES),
        "Lit voxels, ours / steps": ours / voxels,
        "The same, estimated paths": guess / voxels,
        "Steps' voxels that we light": shared / voxels,
        "Energy / nominal: steps": energy / energy[0],
        "ours": our_energy / our_energy[0],
        "estimated paths": guess_energy / guess_energy[0],
        "Energy, ours / steps": our_energy / energy,
    }
    print(tabulate(columns, "keys", floatfmt=".4f"))


if __name__ == "__main__":
    main()
