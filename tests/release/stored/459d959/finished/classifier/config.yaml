run_dir: finished/classifier
seed: 0
init_from: bert
ckpt_path: null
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
  monitor: val/nll
  mode: min
data:
  _target_: firth.finetune.Labelled
  path:
  - labelled.csv
  encoding: utf-8
  format: auto
  column: null
  pair_column: null
  label_column: null
  merge_labels: true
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
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
scheduler:
  _target_: firth.training.LinearSchedule
  _partial_: true
model:
  frozen: false
  pretrained: true
  dropout: 0.1
  lr: 0.003
  layer_decay: 0.9
  warmup: 0.1
  weight_decay: 0.01
  clip: 1.0
  micro_batch_size: null
  _target_: firth.finetune.Classifier
  task: classes
  pooling: cls
  max_len: 512
loader:
  _target_: firth.finetune.LabelledData
  batch_size: 4
