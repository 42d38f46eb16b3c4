# An approximation of SBND, and not the collaboration's simulation. docs/detector.md has the form.
# "Assumed" marks a value for which we have no source.
anode_cm: {value: 0, source: "Our choice: an anode at the image's edge, and so a cathode inside it"}
drift_cm: {value: 201.4, source: "DeepLearnPhysics/spine, geo/config/sbnd/"}
field_kv_per_cm:
  value: 0.5
  source: SBNSoftware/sbndcode, sbndcode/Utilities/detectorproperties_sbnd.fcl
drift_speed_mm_per_us: {value: 1.563, source: "SBNSoftware/sbndcode, sbndcode/WireCell/wcsimsp_sbnd.fcl"}
density_g_per_cm3: {value: 1.396, source: "DeepLearnPhysics/spine, constants/physics.py"}
recombination_model:
  value: box
  source: The ellipsoid modified box model, for a track at right angles to the field
recombination_a:
  value: 0.904
  source: SBNSoftware/sbndcode, sbndcode/JobConfigurations/standard/g4/recomb_variations/
recombination_b:
  value: 0.204
  sigma: 0.008
  source: SBNSoftware/sbndcode, sbndcode/JobConfigurations/standard/g4/recomb_variations/
lifetime_ms:
  value: 35
  sigma: 10
  source: >-
    SBNSoftware/sbndcode, sbndcode/Utilities/detectorproperties_sbnd.fcl, whose older releases
    have 10 ms. The sigma, which is 1% of the charge from the cathode, is assumed
longitudinal_diffusion_cm2_per_s:
  value: 4.0
  source: SBNSoftware/sbndcode, sbndcode/WireCell/wcsimsp_sbnd.fcl
transverse_diffusion_cm2_per_s:
  value: 8.8
  source: SBNSoftware/sbndcode, sbndcode/WireCell/wcsimsp_sbnd.fcl
diffusion_scale: {value: 1, sigma: 0.15, source: The sigma is assumed}
gain:
  value: 1
  sigma: 0.05
  source: DeepLearnPhysics/spine-prod, config/infer/sbnd/modifier/gain_pos_scale/
noise_electrons:
  value: 400
  sigma: 40
  source: Assumed, from MicroBooNE's cold electronics, which stay below 400 (arXiv:1705.07341)
threshold_electrons: {value: 1200, sigma: 120, source: "Assumed, at three times the noise"}
readout: {value: wires, source: "Wires at a pitch of 3 mm, of which only one plane is modelled"}
dead_fraction: {value: 0.005, sigma: 0.001, source: Assumed}
