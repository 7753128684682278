run_dir: sweep/0
seed: 1
init_from: null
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
  _target_: firth.corpus.TextFiles
  path:
  - items.txt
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
approximation:
  _target_: firth.approximation.NegativeSampling
  noise_words: 5
  power: 0.75
  exclude: window
tokenizer:
  _target_: firth.corpus.WordTokenizer
  min_count: 1
  max_words: null
  lowercase: true
  phrases: null
scheduler:
  _target_: firth.training.LinearSchedule
  _partial_: true
model:
  dim: 8
  window: 5
  subsample: 0.0
  subwords: false
  min_n: 3
  max_n: 6
  buckets: 2000000
  engine: fused
  optimizer: sgd
  lr: 0.05
  merge_every: null
  similarity: []
  analogies: []
  _target_: firth.word2vec.SkipGram
loader:
  _target_: firth.word2vec.Word2VecData
  batch_size: 600
  val_tokens: 10000
