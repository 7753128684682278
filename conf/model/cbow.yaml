# @package _global_
# The mean of a window's words predicts its centre.
defaults:
  - /family/word2vec
  - _self_

model:
  _target_: firth.word2vec.CBOW
  input_gradient: null # divided (by the window size), or undivided, as in gensim, which is the default with sgd and adagrad, except for subwords in the fused CPU kernel
