# The architecture and batch size of Koh, Mishra and Terao. Meant for a GPU and 80,000 events.
task: mpv
output: runs/paper/mpv
data:
  calibration_fraction: 0  # the paper keeps no events for prediction sets
  batch_size: 128
  augment: false
optim:
  lr: 0.001
  weight_decay: 1.0e-6
evidential:
  logit_scale: 1
trainer:
  max_epochs: 100
graph:
  features: paper
  scored: vertex_primaries
  min_delta_voxels: 0
model:
  architecture: paper
  node_width: 64
  edge_width: 64
  dropout: 0  # MC dropout needs more; the paper has no such row
