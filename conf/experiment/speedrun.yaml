# @package _global_
# The quickest known way to a val/gap_nll of 3.69 on sotu. docs/experiments.md gives the effect of each setting.
defaults:
  - override /model: xlnet
  - override /optimizer: muon
  - _self_

size:
  every_token: 0.0 # train only for gap filling

permutation:
  k: 1.5
  left_to_right: 1.0

loader:
  shuffle: false # as when the results were measured

model:
  inner_dim: 256
  lr: 0.022 # for Muon
  warmup: 0.02
  default_steps: 400
