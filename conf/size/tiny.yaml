# @package _global_
# Minutes on two cores.
size:
  vocab_size: 4000 # the default of tokenizer=unigram and bpe

model:
  layers: 2
  dim: 128
  heads: 4
  dropout: 0.0
  mem_len: 0
  lr: 2.0e-3
  default_steps: 2000

loader:
  batch_size: 32
  seq_len: 64
