# @package _global_
# Predicts a tag for each word, such as its part of speech or the entity that it is in.
defaults:
  - /family/finetuning
  - _self_
  - override /data: labelled

model:
  _target_: firth.finetune.Tagger
  max_len: null # in tokens; by default 512; a longer sentence is read in parts
