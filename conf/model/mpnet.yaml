# @package _global_
# As XLNet, with a mask token in the place of each target that is still to come.
defaults:
  - /family/transformer
  - /permutation: span
  - _self_

model:
  _target_: firth.transformer.MPNet
