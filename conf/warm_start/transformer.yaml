# @package _global_
# Continued pretraining. Setting init_from selects this option. Each null is filled in from the model in init_from.
defaults:
  - override /size: inherited
  - override /optimizer: adamw # Muon is the default only for training from scratch
  - override /tokenizer: inherited
  - override /backbone: inherited
  - override /approximation: inherited
  - _self_

size: # if the model in init_from lacks one of these settings, the paper's value is used
  k: null
  masked_k: null
  left_to_right: null
  every_token: null

model:
  layers: null
  dim: null
  heads: null
  default_steps: ${size.paper_steps}
