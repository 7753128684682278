run_dir: stopped/masked
seed: 0
init_from: bert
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
  val_fraction: 0.01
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
  inner_dim: 8
  dropout: 0.1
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
  _target_: firth.transformer.Masked
  k: 6.0
  spans: false
  sequential: false
loader:
  _target_: firth.transformer.TransformerData
  batch_size: 4
  seq_len: 12
  reuse_len: 12
  bidirectional: false
  pairs: false
  val_tokens: 64
backbone:
  _target_: firth.transformer.HuggingFace
  config:
    chunk_size_feed_forward: 0
    is_encoder_decoder: false
    vocab_size: 113
    hidden_size: 8
    num_hidden_layers: 1
    num_attention_heads: 2
    intermediate_size: 8
    hidden_act: gelu
    hidden_dropout_prob: 0.1
    attention_probs_dropout_prob: 0.1
    max_position_embeddings: 32
    type_vocab_size: 2
    initializer_range: 0.3
    layer_norm_eps: 1.0e-12
    pad_token_id: 0
    use_cache: true
    classifier_dropout: null
    is_decoder: false
    add_cross_attention: false
    bos_token_id: null
    eos_token_id: null
    tie_word_embeddings: true
    model_type: bert
  mask_id: 4
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
scheduler:
  _target_: firth.training.LinearSchedule
  _partial_: true
approximation:
  _target_: firth.approximation.Softmax
tokenizer:
  _target_: firth.corpus.PublishedTokenizer
  name: bert
  rows: 113
