# @package _global_
# The same jobs in a few minutes: one seed, and too little training for an answer.
defaults:
  - objectives
  - _self_

hydra:
  sweeper:
    params:
      seed: 0

probe: data=eras model.frozen=true trainer.max_epochs=1

trainer:
  max_steps: 100
