# One electron and one or more protons, as in medulla's selection for the NuMI beam.
# Energies are kinetic, in MeV. A muon of 143.425 MeV has a range of 50 cm.
primaries:
  photon: {count: 0, threshold: 25}
  electron: {count: 1, threshold: 25}
  muon: {count: 0, threshold: 143.425}
  pion: {count: 0, threshold: 25}
  proton: {min: 1, threshold: 50}
variable: electron_energy
bins: [0, 150, 300, 450, 1000]
