# @package _global_
# What the classifier, the tagger and question answering share. Each is built on the model in `init_from`.
defaults:
  - /optimizer: adamw
  - /scheduler: linear
  - _self_

model:
  frozen: null # train only the head; by default for word vectors, and not for a Transformer
  pretrained: true # false keeps the shape and the tokenizer, with new weights: a baseline
  truncate: false # read only the start of a text or a question that exceeds max_len; by default all of it, in windows
  dropout: 0.1
  lr: null # of the head, at the end of the warm-up; by default one that suits the model
  layer_decay: 0.9 # each layer learns at this share of the rate of the one above
  warmup: 0.1 # as a share of the run
  weight_decay: 0.01 # not on biases and norms
  clip: 1.0 # the largest norm of the gradient; 0 for no limit
  micro_batch_size: null # examples that a rank takes at once, to save memory; by default its whole share

loader:
  _target_: firth.finetune.LabelledData
  batch_size: 32 # examples in a step
