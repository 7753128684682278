# @package _global_
# A model that trains in hours on two cores.
defaults:
  - override /optimizer: muon
  - _self_

size:
  vocab_size: 8000 # the default of tokenizer=unigram and bpe
  k: 2 # the default of permutation.k
  masked_k: 3 # the default of model.k, for model=masked
  left_to_right: 0.75 # the default of permutation.left_to_right
  every_token: 0.5 # the default of permutation.every_token
  steps: 5000 # the default of model.default_steps
  paper_steps: 10000 # the default of model.default_steps with experiment=paper

model:
  layers: 4
  dim: 256
  heads: 4
  dropout: 0.1
  mem_len: 128
  lr: null
  default_steps: ${size.steps}

loader:
  batch_size: 32
  seq_len: 128
