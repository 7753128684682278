run_dir: stopped/labels
seed: 0
init_from: finished/skipgram
deterministic: false
trainer:
  max_epochs: null
  max_steps: 14
  log_every_n_steps: 2
  val_check_interval: null
  precision: null
checkpoint:
  every_n_steps: null
  every_seconds: 600
data:
  _target_: firth.finetune.Labelled
  path:
  - labels.csv
  encoding: utf-8
  format: auto
  column: null
  pair_column: null
  label_column: null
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
  _target_: firth.finetune.Classifier
  frozen: true
  pretrained: true
  pooling: mean
  max_len: 512
  dropout: 0.1
  lr: 0.01
  layer_decay: 0.9
  warmup: 0.1
  weight_decay: 0.01
  clip: 1.0
loader:
  _target_: firth.finetune.LabelledData
  batch_size: 8
