"""Transports particles through liquid argon with Geant4, and records their energy deposits.

Importing this module loads Geant4, and a process can hold one `ArgonCube` in its lifetime, so
only worker processes import it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_uq.simulation.generators import Primary
from lightning_uq.simulation.history import History, Track
from lightning_uq.simulation.physics_data import import_geant4

g4: Any = import_geant4()

# Short steps keep the fluctuations of the energy loss from voxel to voxel.
_STEP_LIMIT_MM = 1.0


class ArgonCube:
    """A cube of liquid argon with the QGSP_BERT physics list."""

    def __init__(self, width_mm: float) -> None:
        self._half_width = width_mm / 2
        self._manager = g4.G4RunManagerFactory.CreateRunManager(g4.G4RunManagerType.Serial)
        self._manager.SetUserInitialization(_World(self._half_width))
        physics = g4.QGSP_BERT()
        physics.RegisterPhysics(g4.G4StepLimiterPhysics())
        self._manager.SetUserInitialization(physics)
        self._source = _Source(self._half_width)
        self._steps = _Steps()
        self._tracks = _Tracks()
        for action in (self._source, self._steps, self._tracks):
            self._manager.SetUserAction(action)
        self._manager.Initialize()

    def transport(self, primaries: Sequence[Primary], rng: np.random.Generator) -> History:
        """Follow the particles and all their descendants. The outcome depends on `rng` alone."""
        g4.G4Random.setTheSeeds([*rng.integers(1, 2**31, size=2).tolist(), 0])
        self._source.primaries = primaries
        self._tracks.seen, self._tracks.neutral = {}, set()
        self._steps.rows = []
        self._manager.BeamOn(1)

        rows = np.array(self._steps.rows).reshape(-1, 9)
        track = rows[:, 0].astype(np.int64)
        start, stop = rows[:, 1:4] + self._half_width, rows[:, 4:7] + self._half_width
        # A charged particle loses energy along its step, a neutral one where the step ends.
        neutral = np.isin(track, list(self._tracks.neutral))
        start[neutral] = stop[neutral]
        return History(self._tracks.seen, track, start, stop, time=rows[:, 7], energy=rows[:, 8])


class _World(g4.G4VUserDetectorConstruction):
    def __init__(self, half_width: float) -> None:
        super().__init__()
        self._half_width = half_width

    def Construct(self) -> Any:
        argon = g4.G4NistManager.Instance().FindOrBuildMaterial("G4_lAr")
        volume = g4.G4LogicalVolume(g4.G4Box("cube", *[self._half_width] * 3), argon, "cube")
        self._limits = g4.G4UserLimits(_STEP_LIMIT_MM)
        volume.SetUserLimits(self._limits)
        return g4.G4PVPlacement(None, g4.G4ThreeVector(), volume, "cube", None, False, 0)


class _Source(g4.G4VUserPrimaryGeneratorAction):
    def __init__(self, half_width: float) -> None:
        super().__init__()
        self._half_width = half_width
        self.primaries: Sequence[Primary] = ()

    def GeneratePrimaries(self, event: Any) -> None:
        gun = g4.G4ParticleGun(1)
        table = g4.G4ParticleTable.GetParticleTable()
        for primary in self.primaries:
            gun.SetParticleDefinition(table.FindParticle(primary.pdg))
            gun.SetParticleEnergy(primary.kinetic_energy)
            gun.SetParticlePosition(g4.G4ThreeVector(*(primary.position - self._half_width)))
            gun.SetParticleMomentumDirection(g4.G4ThreeVector(*primary.direction))
            gun.GeneratePrimaryVertex(event)


class _Tracks(g4.G4UserTrackingAction):
    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[int, Track] = {}
        self.neutral: set[int] = set()

    def PreUserTrackingAction(self, track: Any) -> None:
        process, species = track.GetCreatorProcess(), track.GetDefinition()
        if species.GetPDGCharge() == 0:
            self.neutral.add(track.GetTrackID())
        self.seen[track.GetTrackID()] = Track(
            parent=track.GetParentID(),
            pdg=species.GetPDGEncoding(),
            process="primary" if process is None else str(process.GetProcessName()),
            kinetic_energy=track.GetKineticEnergy(),
        )


class _Steps(g4.G4UserSteppingAction):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[float, ...]] = []

    def UserSteppingAction(self, step: Any) -> None:
        energy = step.GetTotalEnergyDeposit()
        if energy > 0:
            start = step.GetPreStepPoint()
            a, b = start.GetPosition(), step.GetPostStepPoint().GetPosition()
            track = step.GetTrack().GetTrackID()
            self.rows.append((track, a.x, a.y, a.z, b.x, b.y, b.z, start.GetGlobalTime(), energy))
