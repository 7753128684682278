# @package _global_
# Permutation language modelling, with two streams.
defaults:
  - /family/transformer
  - /permutation: span
  - _self_

model:
  _target_: firth.transformer.XLNet
  context: null # how context tokens attend to each other: bidirectional (the default), or ordered, as in the paper's equation
