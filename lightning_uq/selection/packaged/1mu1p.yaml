# One muon and one proton, as in medulla.
# Energies are kinetic, in MeV. A muon of 143.425 MeV has a range of 50 cm.
primaries:
  photon: {count: 0, threshold: 25}
  electron: {count: 0, threshold: 25}
  muon: {count: 1, threshold: 143.425}
  pion: {count: 0, threshold: 25}
  proton: {count: 1, threshold: 50}
variable: muon_energy
bins: [140, 200, 275, 400, 1000]
