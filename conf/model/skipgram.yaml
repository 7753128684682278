# @package _global_
# A word predicts each word of its window.
defaults:
  - /family/word2vec
  - _self_

model:
  _target_: firth.word2vec.SkipGram
