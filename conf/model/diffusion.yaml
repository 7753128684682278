# @package _global_
# Masked diffusion: any share of a row is masked, and the loss is a bound on the likelihood of the text.
defaults:
  - /family/transformer
  - _self_

model:
  _target_: firth.transformer.Diffusion
