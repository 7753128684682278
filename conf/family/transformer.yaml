# @package _global_
# What XLNet, MPNet, the causal model and the masked model share. `size` gives the values that are ??? here.
defaults:
  - _self_
  - /backbone: transformer_xl
  - /optimizer: adamw # tiny and small choose muon
  - /scheduler: linear
  - /approximation: softmax
  - /tokenizer: unigram
  - /size: tiny

family: transformer # the option of warm_start that init_from chooses

model:
  layers: ???
  dim: ??? # the width of a layer
  heads: ???
  inner_dim: null # of the feed-forward blocks; by default 4 * dim
  dropout: ???
  mem_len: ??? # tokens of earlier text that each layer also attends to
  init: local # each head starts on a neighbouring token; or paper, with every weight from normal(0, 0.02)
  lr: ??? # the peak rate, at the end of the warm-up; null for one that suits the optimiser and the width
  warmup: 0.05 # as a share of the run
  weight_decay: 0.01 # not on biases and norms
  clip: 1.0 # the largest norm of the gradient; 0 for no limit
  default_steps: ??? # the length of a run with no limit in `trainer`, unless that is over 40 epochs, or 5 with Muon
  micro_batch_size: null # rows in one pass; their gradients accumulate over the batch
  activation_checkpointing: false # compute each layer again in the backward pass, to save memory
  compile: false # torch.compile each layer

loader:
  _target_: firth.transformer.TransformerData
  batch_size: ??? # rows in a step
  seq_len: ??? # tokens in a row
  reuse_len: null # tokens by which a row moves on; by default seq_len, or half of it with pairs
  bidirectional: false # every other row reads the text backwards
  pairs: false # lay each row out as A, sep, B, sep, cls
  val_tokens: 32768 # the most held-out tokens that a validation reads
