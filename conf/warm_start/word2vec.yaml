# @package _global_
# Continued training of word vectors. Setting init_from selects this option. Each null is filled in from that model.
defaults:
  - override /tokenizer: inherited
  - _self_

model:
  dim: null
  subwords: null
  min_n: null
  max_n: null
  buckets: null
