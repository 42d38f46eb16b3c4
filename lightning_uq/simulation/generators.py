"""The particles that an image starts from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

PITCH_MM = 3.0
DEUTERON = 1_000_010_020


@dataclass(frozen=True)
class Primary:
    """A generated particle. Lengths are mm from the image's low corner, and energy is MeV."""

    pdg: int
    kinetic_energy: float
    position: np.ndarray
    direction: np.ndarray
    interaction: int = 0
    is_of_pair: bool = False


@dataclass(frozen=True)
class _Species:
    codes: tuple[int, ...]
    energy: tuple[float, float]
    weight: float = 1
    fewest: int = 0
    most: int = 6


# The MPV and MPR tables of the PILArNet makers' Supera job of April 2020.
_VERTEX = (
    _Species((11, -11, 13, -13), (50, 800), fewest=1, most=1),
    _Species((111,), (50, 400), most=2),
    _Species((211, -211), (50, 400), most=2),
    _Species((2212,), (50, 400), weight=3, most=4),
)
_RAIN = (
    _Species((13, -13), (50, 1000), weight=5),
    _Species((11, 22), (50, 100), most=2),
    _Species((2212,), (50, 400)),
)
_SINGLE = (
    _Species((22,), (50, 1000)),
    _Species((11, -11), (50, 1000)),
    _Species((13, -13), (50, 1000)),
    _Species((211, -211), (50, 1000)),
    _Species((2212,), (50, 400)),
)
# From 100 MeV, a deuteron crosses enough voxels to be a track.
_OOD_PARTICLES = {
    "kaon": _Species((321, -321), (50, 1000)),
    "deuteron": _Species((DEUTERON,), (100, 600)),
}
OOD_SPECIES = (*_OOD_PARTICLES, "pair")
_WIDEST_PAIR_DEGREES = 5
# Shares of the image's width, on each side, in which nothing starts.
_MULTI_MARGIN = 0.05
_SINGLE_MARGIN = 0.25


def multi(rng: np.random.Generator, width: float) -> list[Primary]:
    """2–6 particles from one vertex (MPV), and 3–6 from places of their own (MPR)."""
    vertex = _place(rng, width, _MULTI_MARGIN)
    primaries = [_emit(rng, kind, vertex, 0) for kind in _pick(rng, _VERTEX, rng.integers(2, 7))]
    for interaction, kind in enumerate(_pick(rng, _RAIN, rng.integers(3, 7)), start=1):
        primaries.append(_emit(rng, kind, _place(rng, width, _MULTI_MARGIN), interaction))
    return primaries


def single(rng: np.random.Generator, width: float) -> list[Primary]:
    """One particle. From a fixed start, position would give away a photon's conversion gap."""
    (kind,) = _pick(rng, _SINGLE, 1)
    return [_emit(rng, kind, _place(rng, width, _SINGLE_MARGIN), 0)]


def add_ood_particle(
    rng: np.random.Generator, primaries: list[Primary], species: str
) -> list[Primary]:
    """A lone particle makes way for one of `OOD_SPECIES`, and a vertex gains one."""
    vertex, kept = primaries[0].position, primaries * (len(primaries) > 1)
    if species != "pair":
        return [*kept, _emit(rng, _OOD_PARTICLES[species], vertex, 0)]
    # Two charged particles of different classes. Two electrons would be a photon's conversion.
    kinds = rng.choice(len(_SINGLE) - 1, 2, replace=False) + 1
    first, second = (replace(_emit(rng, _SINGLE[n], vertex, 0), is_of_pair=True) for n in kinds)
    across = np.cross(first.direction, second.direction)
    angle = np.radians(rng.uniform(0, _WIDEST_PAIR_DEGREES))
    direction = np.cos(angle) * first.direction + np.sin(angle) * across / np.linalg.norm(across)
    return [*kept, first, replace(second, direction=direction)]


@dataclass(frozen=True)
class Generator:
    draw: Callable[[np.random.Generator, float], list[Primary]]
    pixels: int


GENERATORS = {"multi": Generator(multi, 768), "single": Generator(single, 1024)}


def _pick(
    rng: np.random.Generator, table: tuple[_Species, ...], count: int | np.integer
) -> list[_Species]:
    picked = [kind for kind in table for _ in range(kind.fewest)]
    while len(picked) < count:
        weights = np.array([kind.weight * (picked.count(kind) < kind.most) for kind in table])
        picked.append(table[rng.choice(len(table), p=weights / weights.sum())])
    return picked


def _place(rng: np.random.Generator, width: float, margin: float) -> np.ndarray:
    return width * rng.uniform(margin, 1 - margin, size=3)


def _emit(
    rng: np.random.Generator, kind: _Species, position: np.ndarray, interaction: int
) -> Primary:
    direction = rng.normal(size=3)
    return Primary(
        pdg=int(rng.choice(kind.codes)),
        kinetic_energy=rng.uniform(*kind.energy),
        position=position,
        direction=direction / np.linalg.norm(direction),
        interaction=interaction,
    )
