# @package _global_
# Predicts the span of a context that answers a question.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.QA
  max_len: null # the length in tokens of a question plus one window of its context; by default 384
  stride: 128 # tokens that neighbouring windows share, up to half a window
  max_answer_len: 30 # in tokens

loader:
  batch_size: 16
