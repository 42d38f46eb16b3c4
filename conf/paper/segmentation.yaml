# The architecture and batch size of Koh, Mishra and Terao. Meant for a GPU and 80,000 events.
task: segmentation
output: runs/paper/segmentation
data:
  calibration_fraction: 0  # the paper keeps no events for prediction sets
  batch_size: 64
  augment: false
optim:
  lr: 0.001
  weight_decay: 1.0e-6
evidential:
  logit_scale: 1
trainer:
  max_epochs: 100
image:
  context: false
model:
  depth: 5
  filters: 32
  blocks: 2
  dropout: 0.5
  residual_dropout: false
  log_energy: false
  slope: 0.33
  norm_momentum: 0.01
