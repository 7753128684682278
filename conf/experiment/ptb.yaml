# @package _global_
# Causal perplexity on the Penn Treebank, in Mikolov's form. Add data.path, data.val_path and data.test_path.
defaults:
  - override /data: text
  - override /model: causal
  - override /tokenizer: whitespace
  - override /optimizer: muon
  - _self_

tokenizer:
  min_count: 1 # the text has its own 10,000 words, with <unk> among them

model:
  layers: 3
  inner_dim: 384
  dropout: 0.1
  mem_len: 64
  weight_decay: 0.15

optimizer:
  adamw_lr_ratio: 0.67 # with another optimiser, remove this key with '~optimizer.adamw_lr_ratio'

loader:
  shuffle: false # the sentences continue each other
  val_tokens: 100000 # enough to cover each held-out split

trainer:
  max_epochs: 6
