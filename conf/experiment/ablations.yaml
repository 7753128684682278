# @package _global_
# What does each part of XLNet give? The answer is in docs/experiments.md.
defaults:
  - override /sweep: seeds
  - override /model: xlnet
  - _self_

grids: # each changes one thing from the first job
  k: permutation.k=2,6
  order: permutation.left_to_right=0
  targets: permutation=uniform
  memory: model.mem_len=64
  data: loader.bidirectional=true
  context: model.context=ordered

size:
  every_token: 0.0 # so that one token in K is a target in every row

loader:
  shuffle: false # as when the results were measured
  batch_size: 16

trainer:
  max_steps: 400
  val_check_interval: 400

jobs_at_once: 2
