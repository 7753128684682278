run_dir: finished/prefix
seed: 0
init_from: null
deterministic: false
trainer:
  max_epochs: null
  max_steps: 14
  log_every_n_steps: 2
  val_check_interval: 3
  precision: null
checkpoint:
  every_n_steps: null
  every_seconds: 600
data:
  _target_: firth.corpus.TextFiles
  path:
  - corpus.txt
  encoding: utf-8
  format: auto
  column: null
  document: line
  val_fraction: 0.1
  test_fraction: 0.0
  val_path: null
  test_path: null
hardware:
  accelerator: cpu
  devices: 1
  threads: 1
logger:
  name: csv
model:
  layers: 1
  dim: 8
  heads: 2
  inner_dim: 32
  dropout: 0.0
  mem_len: 0
  init: local
  lr: 0.002
  warmup: 0.05
  weight_decay: 0.01
  clip: 1.0
  default_steps: 2000
  micro_batch_size: null
  activation_checkpointing: false
  compile: false
  _target_: prefix.Prefix
  longest: 0.5
loader:
  _target_: firth.transformer.TransformerData
  batch_size: 4
  seq_len: 12
  reuse_len: 12
  bidirectional: false
  pairs: false
  val_tokens: 128
approximation:
  _target_: classes.Classes
  classes: 7
tokenizer:
  _target_: firth.corpus.WordTokenizer
  min_count: 5
  max_words: null
  lowercase: true
  phrases: null
