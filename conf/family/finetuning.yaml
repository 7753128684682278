# @package _global_
# Settings shared by the classifier, the tagger and question answering. Each is built on the model in `init_from`,
# but a classifier can also do without one.
defaults:
  - /tokenizer: null # only for a classifier with no init_from; by default symbols, with min_count=1
  - /optimizer: adamw
  - /scheduler: linear
  - _self_

model:
  frozen: null # train only the head; by default true only for a tagger on word vectors
  sparse: true # word vectors are trained by row-wise Adagrad; with false they are frozen by default, or else trained like the head
  vectors_lr: null # the peak rate of that Adagrad; the default depends on the model
  pretrained: true # false keeps the shape and the tokenizer but starts from random weights, as a baseline
  truncate: false # true reads only the start of a text or question that exceeds max_len; false reads it all, in windows
  dropout: 0.1
  lr: null # the peak learning rate of the head; the default depends on the model
  layer_decay: 0.9 # each layer's learning rate, as a fraction of the rate of the layer above
  warmup: 0.1 # the length of the warm-up, as a fraction of the run
  weight_decay: 0.01 # not applied to biases and normalisation layers
  clip: 1.0 # the maximum norm of the gradient; 0 turns clipping off
  micro_batch_size: null # examples per forward pass, to save memory; by default a rank's whole part of the batch

loader:
  _target_: firth.finetune.LabelledData
  batch_size: null # examples in a step; by default 32, or 128 when row-wise Adagrad trains word vectors
