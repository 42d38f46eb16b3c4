# Single-particle classification. docs/configuration.md lists every key.
task: single
method: deterministic
seed: 0
output: runs/single
data:
  batch_size: 16
  min_val_events: 150  # an event is only one item here
image:
  axis: true
model:
  depth: 2
  pooling: attention
optim:
  algorithm: muon
  lr: 0.01
evidential:  # at the usual 10 and 1, the KL term kills the evidence for whole classes
  logit_scale: 1
  kl_weight: 0.1
trainer:
  max_epochs: 10
