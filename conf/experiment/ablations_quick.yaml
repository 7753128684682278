# @package _global_
# The same jobs in a few minutes: one seed, and too little training for an answer.
defaults:
  - ablations
  - _self_

hydra:
  sweeper:
    params:
      seed: 0

trainer:
  max_steps: 100
