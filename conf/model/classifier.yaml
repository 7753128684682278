# @package _global_
# Labels for texts or pairs of texts, from the model in `init_from`. Use it with data=labelled.
defaults:
  - /optimizer: adamw
  - /scheduler: linear
  - _self_

model:
  _target_: firth.finetune.Classifier
  frozen: null # train only the linear layer; by default for word vectors, and not for a Transformer
  pretrained: true # false keeps the shape and the tokenizer, with new weights: a baseline
  pooling: mean # of the content stream; or cls, a token after the text, as in the XLNet paper
  max_len: 512 # tokens; a longer text is cut, with a warning
  dropout: 0.1
  lr: null # of the linear layer, at the end of the warm-up; by default one that suits the model
  layer_decay: 0.9 # each layer learns at this share of the rate of the one above
  warmup: 0.1 # as a share of the run
  weight_decay: 0.01 # not on biases and norms
  clip: 1.0 # the largest norm of the gradient; 0 for no limit
  micro_batch_size: null # examples that a rank takes at once, to save memory; by default its whole share

loader:
  _target_: firth.finetune.LabelledData
  batch_size: 32 # examples in a step
