# @package _global_
# Settings shared by XLNet, MPNet, the causal model and the masked model. The size group sets the values marked ???.
defaults:
  - _self_
  - /backbone: transformer_xl
  - /optimizer: adamw # tiny and small choose muon
  - /scheduler: linear
  - /approximation: softmax
  - /tokenizer: unigram
  - /size: tiny

family: transformer # the warm_start option that is selected when init_from is set

model:
  layers: ???
  dim: ??? # the width of a layer
  heads: ???
  inner_dim: null # the width of the feed-forward blocks; by default 4 * dim, or 2 * dim with backbone=rotary
  dropout: ???
  mem_len: ??? # tokens of earlier text that each layer also attends to
  init: local # local makes each head start by attending to a nearby token; paper draws every weight from normal(0, 0.02)
  lr: ??? # the peak learning rate; null chooses one for the optimiser and the width
  warmup: 0.05 # the length of the warm-up, as a fraction of the run
  weight_decay: 0.01 # not applied to biases and normalisation layers
  clip: 1.0 # the maximum norm of the gradient; 0 turns clipping off
  default_steps: ??? # the number of steps if `trainer` sets no limit, capped at 40 epochs, or at 5 with Muon
  flops_budget: null # if set, a run with no limit in `trainer` lasts for so many operations, in place of default_steps
  minimal_pairs: null # a file or a folder of BLiMP-style pairs, which each validation scores
  micro_batch_size: null # rows per forward pass, to save memory; gradients accumulate over the batch
  activation_checkpointing: false # recompute each layer in the backward pass, to save memory
  compile: false # torch.compile each layer

loader:
  _target_: firth.transformer.TransformerData
  batch_size: ??? # rows in a step
  seq_len: ??? # tokens in a row
  reuse_len: null # tokens by which a row advances in each step; by default seq_len, or half of it with pairs
  shuffle: true # each epoch has the documents in a new order
  document_mask: false # attention stays within a document
  bidirectional: false # every other row reads the text backwards
  pairs: false # lay each row out as A, sep, B, sep, cls
  val_tokens: 32768 # the maximum number of held-out tokens that a validation reads
