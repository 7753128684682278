# @package _global_
# Hours on two cores.
size:
  vocab_size: 8000 # the default of tokenizer=unigram and bpe

model:
  layers: 4
  dim: 256
  heads: 4
  dropout: 0.1
  mem_len: 128
  lr: 1.0e-3
  default_steps: 10000

loader:
  batch_size: 32
  seq_len: 128
