# The architecture and batch size of Koh, Mishra and Terao. Meant for a GPU and 80,000 events.
task: single
output: runs/paper/single
data:
  calibration_fraction: 0  # the paper keeps no events for prediction sets
  batch_size: 256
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
  depth: 7
  filters: 16
  blocks: 2
  dropout: 0.5
  residual_dropout: false
  log_energy: false
  slope: 0.33
  norm_momentum: 0.01
  pooling: last_mean
  head_width: 512
