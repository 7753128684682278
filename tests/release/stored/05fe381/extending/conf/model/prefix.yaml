# @package _global_
# The rest of a row is predicted from left to right, after a prefix whose tokens see each other.
defaults:
  - /family/transformer
  - _self_

model:
  _target_: prefix.Prefix
  longest: 0.5 # prefix, as a share of the row
