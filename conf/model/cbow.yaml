# @package _global_
# The mean of a window's words predicts its centre.
defaults:
  - /family/word2vec
  - _self_

model:
  _target_: firth.word2vec.CBOW
  input_gradient: null # undivided (as in gensim; the default with sgd and adagrad) or divided by the size of the window
