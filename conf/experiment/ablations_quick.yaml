# @package _global_
# Runs the same jobs in a few minutes, with one seed. It trains too little to answer the question.
defaults:
  - ablations
  - _self_

hydra:
  sweeper:
    params:
      seed: 0

trainer:
  max_steps: 100
