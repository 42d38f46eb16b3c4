# Every method of Koh et al. on segmentation. The seeds also make up each ensemble.
name: segmentation
project: lightning_uq
program: lightning_uq.fit
method: grid
metric:
  name: test/accuracy
  goal: maximize
parameters:
  method:
    values:
      - deterministic
      - naive_ensemble
      - bootstrap_ensemble
      - mc_dropout
      - edl_mll
      - edl_br
      - edl_brier
  seed:
    values: [0, 1, 2, 3, 4]
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - --config
  - segmentation
  - ${args_no_hyphens}
