# @package _global_
# What does approximation cost? The answer is in docs/experiments.md.
defaults:
  - override /sweep: seeds
  - _self_

grids: # the softmax has no fused kernel, so the layers are compared on the autograd engine
  softmax: >-
    model=skipgram,cbow tokenizer.max_words=5000 approximation=softmax model.engine=autograd model.optimizer=adam
  sampling: >-
    model=skipgram,cbow tokenizer.max_words=5000 approximation=negative_sampling
    approximation.exclude=window,none model.engine=autograd model.optimizer=adam
  fused_skipgram: >- # with the same learning rates as the tree
    model=skipgram tokenizer.max_words=5000 approximation=negative_sampling
    approximation.exclude=window,none model.engine=fused model.lr=0.025
  fused_cbow: >-
    model=cbow tokenizer.max_words=5000 approximation=negative_sampling
    approximation.exclude=window,none model.engine=fused model.lr=0.05
  tree: >-
    model=skipgram,cbow tokenizer.max_words=5000 approximation=hierarchical_softmax
    approximation.tree=huffman model.engine=autograd model.optimizer=adam
  fused_tree: >-
    model=skipgram,cbow tokenizer.max_words=5000 approximation=hierarchical_softmax
    approximation.tree=huffman model.engine=fused
  causal: model=causal optimizer=adamw loader.batch_size=16 loader.shuffle=false approximation=softmax
  causal_tree: >-
    model=causal optimizer=adamw loader.batch_size=16 loader.shuffle=false
    approximation=hierarchical_softmax approximation.tree=huffman
  causal_sampling: >-
    model=causal optimizer=adamw loader.batch_size=16 loader.shuffle=false
    approximation=negative_sampling approximation.exclude=target,none

trainer:
  max_epochs: 2 # word2vec reaches this limit first
  max_steps: 600 # the Transformer reaches this limit first
  val_check_interval: 600

jobs_at_once: 2
