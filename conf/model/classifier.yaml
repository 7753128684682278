# @package _global_
# Predicts a label, several labels or a number for a text or a pair of texts.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.Classifier
  task: auto # classes, multilabel or regression; auto infers the task from the labels, and stops if they are ambiguous
  pooling: null # mean; cls, the default for a pretrained model; or sentence, the default for a frozen sentence-transformers model
  max_len: null # in tokens; by default 512, or the model's own length with pooling=sentence; a longer text is read in windows
