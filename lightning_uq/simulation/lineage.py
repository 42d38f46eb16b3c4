"""Groups Geant4 tracks into particles, so that a whole shower counts as one."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_uq.data.event import Semantic
from lightning_uq.simulation.generators import DEUTERON, Primary
from lightning_uq.simulation.history import Track

_ELECTROMAGNETIC = frozenset({11, -11, 22})
_IONISATION = frozenset({"muIoni", "hIoni"})
_DELTA_PARENTS = frozenset({13, 211, 321, 2212})
_NEUTRON, _PI0, _FIRST_NUCLEUS = 2112, 111, 1_000_000_000
_INVISIBLE = frozenset({12, 14, _PI0})


@dataclass(frozen=True)
class TrackGroup:
    """A track with its electromagnetic cascade, if it starts one.

    Attributes:
        first_track: The id of the track that starts the group.
        shape: The semantic class of that track, if it leaves enough voxels.
        faint: Whether it is a nucleus or a neutron's recoil, which is a track only when long.
        parent: The index of the group that it came from, or −1.
    """

    first_track: int
    shape: Semantic
    faint: bool
    parent: int
    interaction: int
    primary: bool


def group_tracks(
    tracks: dict[int, Track], primaries: Sequence[Primary]
) -> tuple[list[TrackGroup], dict[int, int]]:
    """Return the groups, parents first, and the index of each track's group."""
    michels = _michel_electrons(tracks)
    groups: list[TrackGroup] = []
    group_of: dict[int, int] = {}
    # A track's id is always above its parent's.
    for id, track in sorted(tracks.items()):
        parent = tracks.get(track.parent)
        if parent and parent.pdg in _ELECTROMAGNETIC and track.pdg in _ELECTROMAGNETIC:
            group_of[id] = group_of[track.parent]
            continue
        if parent is None:
            interaction, primary = primaries[id - 1].interaction, True
        else:
            interaction = groups[group_of[track.parent]].interaction
            primary = parent.pdg == _PI0 and parent.parent == 0
        is_recoil = parent is not None and parent.pdg == _NEUTRON
        group_of[id] = len(groups)
        groups.append(
            TrackGroup(
                first_track=id,
                shape=Semantic.MICHEL if id in michels else _shape(track, parent),
                faint=track.pdg >= _FIRST_NUCLEUS or is_recoil,
                parent=group_of.get(track.parent, -1),
                interaction=interaction,
                primary=primary and abs(track.pdg) not in _INVISIBLE,
            )
        )
    return groups, group_of


def _shape(track: Track, parent: Track | None) -> Semantic:
    if track.pdg == _NEUTRON:
        return Semantic.LOW_ENERGY
    if track.pdg not in _ELECTROMAGNETIC:
        return Semantic.TRACK
    if parent and track.process in _IONISATION:
        is_generated_deuteron = parent.pdg == DEUTERON and not parent.parent
        if abs(parent.pdg) in _DELTA_PARENTS or is_generated_deuteron:
            return Semantic.DELTA
    return Semantic.SHOWER


def _michel_electrons(tracks: dict[int, Track]) -> set[int]:
    """Return the track id of each decaying muon's electron.

    Geant4 gives a stopped μ⁻ one process for decay, nuclear capture and Auger electrons alike.
    Only a decay makes an electron neutrino, and its electron is the most energetic.
    """
    decayed = {
        track.parent
        for track in tracks.values()
        if abs(track.pdg) == 12 and track.parent and abs(tracks[track.parent].pdg) == 13
    }
    electrons = sorted(
        (track.kinetic_energy, id, track.parent)
        for id, track in tracks.items()
        if track.parent in decayed
        and abs(track.pdg) == 11
        and track.process in ("Decay", "muMinusCaptureAtRest")
    )
    return set({muon: id for _, id, muon in electrons}.values())
