# @package _global_
# The shape of XLNet-Base (Yang et al. 2019).
size:
  vocab_size: 32000 # the default of tokenizer=unigram and bpe
  paper_steps: 1000000

model:
  layers: 12
  dim: 768
  heads: 12
  dropout: 0.1
  mem_len: 384
  lr: 1.0e-4
  default_steps: ${size.paper_steps}
  warmup: 0.01
  micro_batch_size: 4

loader:
  batch_size: 256
  seq_len: 512
