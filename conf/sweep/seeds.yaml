# @package _global_
# The same run with three seeds, to measure the variation between them.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
