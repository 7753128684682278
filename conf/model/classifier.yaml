# @package _global_
# A label, several labels or a number, for a text or a pair of texts.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.Classifier
  task: auto # classes, multilabel or regression; auto goes by the labels, and refuses those that allow two tasks
  pooling: null # mean; cls, the default for a published model; or sentence, the default for a frozen sentence-transformers model
  max_len: null # tokens; by default 512, or with pooling=sentence the model's own; a longer text is read in windows
