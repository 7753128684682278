# @package _global_
# The same run three times, to see the noise.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
