# @package _global_
# Autoregressive, any-order or diffusion, on one backbone and at equal operations? See docs/experiments.md.
defaults:
  - override /sweep: seeds
  - override /model: xlnet
  - _self_

grids:
  causal: model=causal backbone=rotary
  xlnet: model=xlnet backbone=rotary permutation=mixed # which trains on every order that it is scored in
  diffusion: model=diffusion backbone=rotary

model:
  flops_budget: 4.0e+12

loader:
  shuffle: false # as when the results were measured

trainer:
  val_check_interval: 10000 # so only at the end

jobs_at_once: 2
