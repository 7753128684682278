# @package _global_
# Does the tree matter? The answer is in docs/experiments.md.
defaults:
  - override /sweep: seeds
  - override /approximation: hierarchical_softmax
  - _self_

grids:
  trees: model=skipgram,cbow approximation.tree=balanced,huffman,learned

trainer:
  val_check_interval: 1000000 # validate only at the end

jobs_at_once: 2
