# @package _global_
# Continues a pretrained causal model as XLNet, and as itself for a control. The results are in docs/experiments.md.
defaults:
  - override /model: xlnet
  - _self_

init_from: hf://HuggingFaceTB/SmolLM2-135M

hydra:
  mode: MULTIRUN

grids:
  xlnet: model=xlnet permutation=mixed model.lr=3e-4
  causal: model=causal
  published: model=causal model.lr=1e-30 trainer.max_steps=1 # which leaves the weights as they are

loader:
  shuffle: false # as when the results were measured
  batch_size: 4
  seq_len: 64
  val_tokens: 2048

trainer:
  max_steps: 100
  val_check_interval: 100
