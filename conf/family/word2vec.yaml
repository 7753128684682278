# @package _global_
# Settings shared by skip-gram and CBOW.
defaults:
  - /approximation: negative_sampling
  - /tokenizer: word
  - /optimizer: null
  - /scheduler: linear
  - _self_

family: word2vec # the warm_start option that is selected when init_from is set

model:
  dim: 100 # the length of a word vector
  window: 5 # each window extends over 1 to this many words on each side
  subsample: 1.0e-3 # words more frequent than this are subsampled; 0 keeps them all
  subwords: false # true averages each word's vector with those of its character n-grams, as in fastText
  min_n: 3 # the shortest n-gram
  max_n: 6
  buckets: 2000000 # the number of hash buckets for n-grams; only the buckets in use take memory
  engine: auto # fused (kernels for a CPU or CUDA), autograd (plain PyTorch), or auto, which prefers fused
  optimizer: null # sgd, adagrad (row-wise) or adam; the default depends on the engine; see also the optimizer group
  lr: null # the peak learning rate; the default depends on the model and the optimiser
  merge_every: null # corpus tokens that a fused CPU replica trains on between merges; by default 4096 to 262144
  share_noise: true # in the fused CPU engine, a draw of noise serves five distant positions; false is slower
  similarity: null # names or files of word-similarity sets; by default wordsim353 and simlex999, if installed
  analogies: null # names or files of analogy sets; by default google, if installed; [] for none

loader:
  _target_: firth.word2vec.Word2VecData
  batch_size: null # corpus tokens in a step; the default depends on the engine and the size of the corpus
  val_tokens: null # held-out tokens in a validation; by default 10000, falling to 2000 for a large vocabulary
