# @package _global_
# The method of Yang et al. (2019) at any size: AdamW, and one target in six, in a uniform order.
# `model` may be any Transformer. For the paper's initial values too, add model.init=paper.
defaults:
  - override /model: xlnet
  - override /optimizer: adamw
  - _self_

size:
  k: 6
  masked_k: 6
  left_to_right: 0.0
  every_token: 0.0

model:
  default_steps: ${oc.select:size.paper_steps,2000}
