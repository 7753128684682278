# @package _global_
# The shape of XLNet-Large (Yang et al. 2019).
size:
  vocab_size: 32000 # the default of tokenizer=unigram and bpe
  paper_steps: 500000

model:
  layers: 24
  dim: 1024
  heads: 16
  dropout: 0.1
  mem_len: 384
  lr: 1.0e-4
  default_steps: ${size.paper_steps}
  warmup: 0.08
  micro_batch_size: 2

loader:
  batch_size: 256
  seq_len: 512
