# @package _global_
# XLNet's objective, with a mask token in the position of each target that has not yet been predicted.
defaults:
  - /family/transformer
  - /permutation: span
  - _self_

model:
  _target_: firth.transformer.MPNet
