"""The particle generators, which draw the primary particles of an image."""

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
    min_count: int = 0
    max_count: int = 6


# The MPV and MPR tables of the PILArNet makers' Supera job of April 2020.
_VERTEX = (
    _Species((11, -11, 13, -13), (50, 800), min_count=1, max_count=1),
    _Species((111,), (50, 400), max_count=2),
    _Species((211, -211), (50, 400), max_count=2),
    _Species((2212,), (50, 400), weight=3, max_count=4),
)
_RAIN = (
    _Species((13, -13), (50, 1000), weight=5),
    _Species((11, 22), (50, 100), max_count=2),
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
# The margins in which no particle starts, as fractions of the image's width.
_MULTI_MARGIN = 0.05
_SINGLE_MARGIN = 0.25


def multi(rng: np.random.Generator, width: float) -> list[Primary]:
    """Draw 2–6 particles from one vertex (MPV), and 3–6 from points of their own (MPR)."""
    vertex = _point(rng, width, _MULTI_MARGIN)
    at_vertex = _pick(rng, _VERTEX, rng.integers(2, 7))
    primaries = [_generate(rng, kind, vertex, 0) for kind in at_vertex]
    for interaction, kind in enumerate(_pick(rng, _RAIN, rng.integers(3, 7)), start=1):
        primaries.append(_generate(rng, kind, _point(rng, width, _MULTI_MARGIN), interaction))
    return primaries


def single(rng: np.random.Generator, width: float) -> list[Primary]:
    """Draw one particle. A fixed start would give away a photon's conversion gap."""
    (kind,) = _pick(rng, _SINGLE, 1)
    return [_generate(rng, kind, _point(rng, width, _SINGLE_MARGIN), 0)]


def add_ood_particle(
    rng: np.random.Generator, primaries: list[Primary], species: str
) -> list[Primary]:
    """Add one of `OOD_SPECIES` to the vertex. In a single-particle event, replace the particle."""
    vertex, kept = primaries[0].position, primaries if len(primaries) > 1 else []
    if species != "pair":
        return [*kept, _generate(rng, _OOD_PARTICLES[species], vertex, 0)]
    # Two charged particles of different classes. Two electrons would be a photon's conversion.
    kinds = rng.choice(len(_SINGLE) - 1, 2, replace=False) + 1
    first, second = (replace(_generate(rng, _SINGLE[n], vertex, 0), is_of_pair=True) for n in kinds)
    across = np.cross(first.direction, second.direction)
    angle = np.radians(rng.uniform(0, _WIDEST_PAIR_DEGREES))
    direction = np.cos(angle) * first.direction + np.sin(angle) * across / np.linalg.norm(across)
    return [*kept, first, replace(second, direction=direction)]


# For each kind of event, its generator and the width of its image in voxels.
GENERATORS = {"multi": (multi, 768), "single": (single, 1024)}


def _pick(
    rng: np.random.Generator, table: tuple[_Species, ...], count: int | np.integer
) -> list[_Species]:
    picked = [kind for kind in table for _ in range(kind.min_count)]
    while len(picked) < count:
        weights = np.array([k.weight if picked.count(k) < k.max_count else 0 for k in table])
        picked.append(table[rng.choice(len(table), p=weights / weights.sum())])
    return picked


def _point(rng: np.random.Generator, width: float, margin: float) -> np.ndarray:
    return width * rng.uniform(margin, 1 - margin, size=3)


def _generate(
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
