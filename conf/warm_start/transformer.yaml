# @package _global_
# Continued pretraining, which init_from chooses. Each null is filled in from the model in init_from.
defaults:
  - override /size: inherited
  - override /optimizer: adamw # Muon is for learning from scratch
  - override /tokenizer: inherited
  - override /backbone: inherited
  - override /approximation: inherited
  - _self_

size: # a model that lacks one of these settings has the paper's value
  k: null
  masked_k: null
  left_to_right: null
  every_token: null

model:
  layers: null
  dim: null
  heads: null
  default_steps: ${size.paper_steps}
