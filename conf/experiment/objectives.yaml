# @package _global_
# Causal, masked or permutation? The answer is in docs/experiments.md.
defaults:
  - override /sweep: seeds
  - override /model: xlnet
  - _self_

grids:
  causal: model=causal
  masked: model=masked model.sequential=true
  uniform: model=xlnet permutation=uniform permutation.k=3 # the same kind of targets as the masked model
  xlnet: model=xlnet

probe: data=eras model.frozen=true trainer.max_epochs=2

size:
  every_token: 0.0 # XLNet predicts only spans

loader:
  shuffle: false # as when the results were measured
  batch_size: 16

trainer:
  max_steps: 400
  val_check_interval: 400

jobs_at_once: 2
