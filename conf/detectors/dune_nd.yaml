# An approximation of DUNE's ND-LAr, and not the collaboration's simulation. docs/detector.md has
# the form. "Assumed" marks a value for which we have no source.
anode_cm: {value: 0, source: "Our choice: an anode at the image's edge, and no gaps between modules"}
drift_cm: {value: 50.4, source: "DUNE/larnd-sim, larndsim/pixel_layouts/"}
field_kv_per_cm: {value: 0.5, source: "DUNE/larnd-sim, larndsim/consts/detector.py"}
drift_speed_mm_per_us:
  value: 1.596
  source: DUNE/larnd-sim, larndsim/consts/detector.py, from its mobility at 87.17 K
density_g_per_cm3: {value: 1.38, source: "DUNE/larnd-sim, larndsim/consts/detector.py"}
recombination_model: {value: birks, source: "DUNE/larnd-sim, cli/simulate_pixels.py"}
recombination_a: {value: 0.8, source: "DUNE/larnd-sim, larndsim/consts/physics.py"}
recombination_b:
  value: 0.0486
  sigma: 0.002
  source: DUNE/larnd-sim, larndsim/consts/physics.py. The sigma is assumed, at SBND's 4%
lifetime_ms:
  value: 2.2
  sigma: 0.22
  source: >-
    DUNE/larnd-sim, larndsim/consts/detector.py.
    The sigma, an error of 10% on the measured lifetime, is assumed
longitudinal_diffusion_cm2_per_s: {value: 4.0, source: "DUNE/larnd-sim, larndsim/consts/detector.py"}
transverse_diffusion_cm2_per_s: {value: 8.8, source: "DUNE/larnd-sim, larndsim/consts/detector.py"}
diffusion_scale: {value: 1, sigma: 0.15, source: The sigma is assumed}
gain: {value: 1, sigma: 0.03, source: The sigma is assumed}
noise_electrons:
  value: 1030
  sigma: 100
  source: >-
    DUNE/larnd-sim, larndsim/consts/detector.py: 900 of reset noise and 500 of uncorrelated noise,
    in quadrature. The sigma is assumed
threshold_electrons:
  value: 5000
  sigma: 500
  source: >-
    DUNE/larnd-sim, larndsim/consts/detector.py. That is for a pixel of 3.8 mm, and acts here on a
    voxel. The sigma is assumed
readout: {value: pixels, source: "DUNE/larnd-sim, larndsim/pixel_layouts/"}
dead_fraction: {value: 0.005, sigma: 0.001, source: Assumed}
