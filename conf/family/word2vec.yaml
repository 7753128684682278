# @package _global_
# What skip-gram and CBOW share.
defaults:
  - /approximation: negative_sampling
  - /tokenizer: word
  - /optimizer: null
  - /scheduler: linear
  - _self_

family: word2vec # the option of warm_start that init_from chooses

model:
  dim: 100 # the length of a word vector
  window: 5 # each window reaches over 1 to this many words on each side
  subsample: 1.0e-3 # words more frequent than this are thinned out; 0 keeps them all
  subwords: false # a word's vector is the mean of its own and its character n-grams', as in fastText
  min_n: 3 # the shortest n-gram
  max_n: 6
  buckets: 2000000 # into which n-grams are hashed; only those that occur take memory
  engine: auto # fused (kernels for a CPU or CUDA), autograd (plain PyTorch), or auto: fused wherever it applies
  optimizer: null # sgd, adagrad (row-wise) or adam, by default as suits the engine; see also the optimizer group
  lr: null # the peak rate; by default one that suits the model and the optimizer
  merge_every: null # corpus tokens that a fused CPU replica trains on between merges; by default 4096 to 262144
  similarity: null # names or files of word-similarity sets; by default the named ones, if installed
  analogies: null # likewise; [] for none

loader:
  _target_: firth.word2vec.Word2VecData
  batch_size: null # corpus tokens in a step; by default one that suits the engine and the corpus
  val_tokens: null # held-out tokens in a validation; by default 10000, falling to 2000 for a large vocabulary
