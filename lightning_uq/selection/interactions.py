"""The arrays that a selection reads: some events' reconstructed and true interactions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

PARTLY_LABELLED = (
    "some of these files have truth and others have none. Give the simulated ones as the sample, "
    "and the data as select.observed."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecoParticles:
    """Reconstructed particles, one row each.

    Attributes:
        event: The row of its event in the block.
        interaction: The row of the interaction that it is a primary of, or −1.
        probs: `[members or passes, particles, classes]`. A particle with no scores has zeros.
        predicted: The class given as the answer, or −1.
        energy: `[particles, classes]`, its kinetic energy in MeV if it is of each class.
        contained: Whether it stays inside the detector.
        label: Its true class, or −1.
        true_energy: Its true kinetic energy, or NaN.
        columns: By name, further values that `Selection.particle_cuts` can cut on.
    """

    event: np.ndarray
    interaction: np.ndarray
    probs: np.ndarray
    predicted: np.ndarray
    energy: np.ndarray
    contained: np.ndarray
    label: np.ndarray
    true_energy: np.ndarray
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecoInteractions:
    """Reconstructed interactions, one row each, in the order of their events.

    Attributes:
        event: The row of its event in the block.
        id: Its number in the source's event.
        flags: Those of `fiducial`, `contained` and `flash_matched` that the source has.
        match: The row of its true interaction, or −1. No two have the same.
    """

    event: np.ndarray
    id: np.ndarray
    flags: Mapping[str, np.ndarray]
    match: np.ndarray
    particles: RecoParticles


@dataclass(frozen=True, eq=False, kw_only=True)
class TrueInteractions:
    """True interactions, reconstructed or not, and their primaries.

    Attributes:
        event: For each interaction, the row of its event in the block.
        flags: For each interaction, any of `fiducial`, `contained` and `neutrino`.
        interaction: For each primary, the row of its interaction.
        label: For each primary, its class or −1.
        energy: For each primary, its kinetic energy in MeV.
    """

    event: np.ndarray
    flags: Mapping[str, np.ndarray]
    interaction: np.ndarray
    label: np.ndarray
    energy: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class EventBlock:
    """Some whole events. Unlabelled ones have no `truth`.

    Attributes:
        ids: For each event `file` and `event` (its entry), and `run`, `subrun` and `event_id`,
            which are −1 where the source has none.
        weight: For each event.
    """

    classes: tuple[str, ...]
    ids: Mapping[str, np.ndarray]
    weight: np.ndarray
    reco: RecoInteractions
    truth: TrueInteractions | None


def rows_of(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the row of `keys` that holds each wanted key, or −1 where none does."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    rows = order[keys[order].searchsorted(wanted).clip(max=len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)


def take(values: np.ndarray, rows: np.ndarray, missing: float) -> np.ndarray:
    """Return `values[rows]`, with `missing` where a row is −1."""
    return np.append(values, missing)[rows]
