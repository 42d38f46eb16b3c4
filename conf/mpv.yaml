# Multi-particle classification. docs/configuration.md lists every key.
task: mpv
method: deterministic
seed: 0
output: runs/mpv
