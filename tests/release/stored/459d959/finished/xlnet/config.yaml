run_dir: finished/xlnet
seed: 0
init_from: null
ckpt_path: null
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
  monitor: val/nll
  mode: min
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
logger: {}
callbacks:
  divergence:
    _target_: firth.training.DivergenceCheck
    factor: 2.0
model:
  layers: 1
  dim: 8
  heads: 2
  inner_dim: 32
  dropout: 0.0
  mem_len: 0
  init: local
  lr: 0.015
  warmup: 0.05
  weight_decay: 0.01
  clip: 1.0
  default_steps: 1050
  micro_batch_size: null
  activation_checkpointing: false
  compile: false
  _target_: firth.transformer.XLNet
  context: bidirectional
loader:
  _target_: firth.transformer.TransformerData
  batch_size: 4
  seq_len: 12
  reuse_len: 12
  bidirectional: false
  pairs: false
  val_tokens: 128
backbone:
  _target_: firth.transformer.TransformerXL
  activation: gelu
  norm: post
optimizer:
  _target_: firth.training.Muon
  _partial_: true
scheduler:
  _target_: firth.training.LinearSchedule
  _partial_: true
approximation:
  _target_: firth.approximation.Softmax
tokenizer:
  _target_: firth.corpus.UnigramTokenizer
  vocab_size: 300
permutation:
  _target_: firth.transformer.Span
  k: 2.0
  left_to_right: 0.75
