# @package _global_
# The span of a context that answers a question.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.QA
  max_len: null # tokens of a question with one window of its context, by default 384
  stride: 128 # tokens that neighbouring windows share, up to half a window
  max_answer_len: 30 # tokens

loader:
  batch_size: 16
