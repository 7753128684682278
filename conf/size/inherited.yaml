# @package _global_
# The size of the model in init_from.
size:
  paper_steps: 2000

model:
  layers: null
  dim: null
  heads: null
  dropout: null
  mem_len: null
  lr: null # the default decreases with the width, faster than for a new model
  default_steps: ${size.paper_steps}

loader: # for a BERT or a GPT-2, by default 8 rows of at most 128 tokens
  batch_size: null
  seq_len: null
  val_tokens: null
