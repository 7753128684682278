# @package _global_
# Continues training one pretrained BERT with each objective that suits it. The results are in docs/experiments.md.
defaults:
  - override /sweep: seeds
  - override /model: mpnet
  - _self_

init_from: hf://distilbert/distilbert-base-uncased

grids:
  masked: model=masked model.spans=true model.sequential=true # the same kind of targets as the others
  xlnet: model=xlnet
  mpnet: model=mpnet

model:
  dropout: 0.0
  lr: 5.0e-5

loader:
  shuffle: false # as when the results were measured
  batch_size: 8
  seq_len: 64
  val_tokens: 4096

trainer:
  max_steps: 100
  val_check_interval: 100
