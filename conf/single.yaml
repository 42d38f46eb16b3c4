# Single-particle classification. docs/configuration.md lists every key.
task: single
method: deterministic
seed: 0
output: runs/single
data:
  batch_size: 8
  min_val_events: 150  # an event is only one item here
model:
  depth: 2
trainer:
  max_epochs: 10
