# @package _global_
# Each token is predicted from those before it.
defaults:
  - /family/transformer
  - _self_

model:
  _target_: firth.transformer.Causal
