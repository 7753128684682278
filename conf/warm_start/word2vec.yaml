# @package _global_
# Training word vectors on new text, which init_from chooses. Each null is filled in from the model in init_from.
defaults:
  - override /tokenizer: inherited
  - _self_

model:
  dim: null
  subwords: null
  min_n: null
  max_n: null
  buckets: null
