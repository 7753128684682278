# @package _global_
# Runs the same jobs in a few minutes, with one seed. It trains too little to answer the question.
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
