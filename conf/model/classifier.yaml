# @package _global_
# A label, several labels or a number, for a text or a pair of texts.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.Classifier
  task: auto # classes, multilabel or regression; auto goes by the labels, and says what it chose
  pooling: null # mean, of the content stream; or cls, one special token, which is the default for a published model
  max_len: 512 # tokens; a longer text is cut, with a warning
