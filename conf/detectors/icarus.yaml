# An approximation of ICARUS, and not the collaboration's simulation. docs/detector.md has the form.
# "Assumed" marks a value for which we have no source.
anode_cm: {value: 0, source: "Our choice: an anode at the image's edge, and so a cathode inside it"}
drift_cm: {value: 148.2, source: "DeepLearnPhysics/spine, geo/config/icarus/icarus_v4_geometry.yaml"}
field_kv_per_cm:
  value: 0.4938
  source: DeepLearnPhysics/spine-prod, config/infer/icarus/model/model_co_250303.yaml
drift_speed_mm_per_us:
  value: 1.576
  source: DeepLearnPhysics/spine-prod, config/infer/icarus/model/model_co_250303.yaml
density_g_per_cm3: {value: 1.396, source: "DeepLearnPhysics/spine, constants/physics.py"}
recombination_model:
  value: box
  source: The ellipsoid modified box model, for a track at right angles to the field
recombination_a:
  value: 0.904
  source: SBNSoftware/icaruscode, icaruscode/TPC/Calorimetry/calorimetryICARUS.fcl
recombination_b:
  value: 0.204
  sigma: 0.008
  source: >-
    As recombination_a. The sigma is the step in SBNSoftware/sbndcode,
    sbndcode/JobConfigurations/standard/g4/recomb_variations/
lifetime_ms:
  value: 3
  sigma: 0.3
  source: >-
    DeepLearnPhysics/spine-prod, config/infer/icarus/model/model_co_250303.yaml.
    The sigma, an error of 10% on the measured lifetime, is assumed
longitudinal_diffusion_cm2_per_s:
  value: 4.0
  source: SBNSoftware/icaruscode, fcl/services/simulationservices_icarus.fcl
transverse_diffusion_cm2_per_s:
  value: 8.8
  source: SBNSoftware/icaruscode, fcl/services/simulationservices_icarus.fcl
diffusion_scale: {value: 1, sigma: 0.15, source: The sigma is assumed}
gain:
  value: 1
  sigma: 0.02
  source: DeepLearnPhysics/spine-prod, config/infer/icarus/modifier/gain_pos_scale/
noise_electrons: {value: 500, sigma: 50, source: "Assumed, for warm electronics"}
threshold_electrons: {value: 1500, sigma: 150, source: "Assumed, at three times the noise"}
readout: {value: wires, source: "Wires at a pitch of 3 mm, of which only one plane is modelled"}
dead_fraction: {value: 0.005, sigma: 0.001, source: Assumed}
