# One muon, and anything else.
# Energies are kinetic, in MeV. A muon of 143.425 MeV has a range of 50 cm.
primaries:
  muon: {count: 1, threshold: 143.425}
variable: muon_energy
bins: [140, 200, 275, 400, 1000]
