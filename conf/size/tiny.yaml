# @package _global_
# A model that trains in minutes on two cores.
defaults:
  - override /optimizer: muon
  - _self_

size:
  vocab_size: 4000 # the default of tokenizer=unigram and bpe
  k: 2 # the default of permutation.k
  masked_k: 3 # the default of model.k, for model=masked
  left_to_right: 0.75 # the default of permutation.left_to_right
  every_token: 0.5 # the default of permutation.every_token
  steps: 1050 # the default of model.default_steps
  paper_steps: 2000 # the default of model.default_steps with experiment=paper

model:
  layers: 2
  dim: 128
  heads: 4
  dropout: 0.0
  mem_len: 0
  lr: null
  default_steps: ${size.steps}

loader:
  batch_size: 32
  seq_len: 64
