# Semantic segmentation. docs/configuration.md lists every key.
task: segmentation
method: deterministic
seed: 0
output: runs/segmentation
data:
  batch_size: 2
model:
  depth: 6
  max_growth: 2
  head_norm: true
  dropout: 0.05
optim:
  algorithm: muon
  lr: 0.01
trainer:
  max_epochs: 3
