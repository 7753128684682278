defaults:
  - _self_
  - data: sotu
  - hardware: auto
  - logger: csv
  - callbacks/divergence
  - callbacks: null
  - model: skipgram # also selects a default approximation and tokenizer
  - warm_start: null # setting init_from selects the option for the model's family
  - sweep: null
  - experiment: null
  - debug: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

run_dir: null # must be new or empty; by default runs/DATE_TIME_MODEL
seed: 0
init_from: null # a trained model to continue training or to fine-tune
ckpt_path: null # a checkpoint to continue from in a new folder, including its optimiser state and step
fast: true # false runs the plain PyTorch definitions instead of the compiled kernels
deterministic: false # true gives identical results from run to run, even with several threads or a GPU, but is slower
rank_by: null # the metric that ranks the jobs of a sweep; by default val/text_nll across objectives, val/gap_nll within one, and val/nll or val/novel_nll for word2vec
jobs_at_once: null # how many jobs of a sweep run in parallel; by default one, or all of them with SLURM
grids: null # for a sweep of several grids: maps each grid's name to a string of command-line overrides
probe: null # overrides for a classifier that a sweep trains on each of its models, as in 'data=eras'

trainer: # takes any argument of Lightning's Trainer, as in trainer.max_time=00:01:00:00
  max_epochs: null # if neither limit is set, the run has the model's default length
  max_steps: null
  val_check_interval: null # steps between validations; by default once per epoch, or five times per run for a Transformer
  precision: null # by default 32-true, or bf16-mixed for a Transformer on a GPU that supports it
  log_every_n_steps: null # by default about 200 rows in all, and at least one every 50 steps

checkpoint:
  every_n_steps: null
  every_seconds: 600 # a checkpoint is also saved at the end of the run
  monitor: val/nll # the metric that chooses best.ckpt
  mode: null # min or max; by default min for an nll, a loss, a perplexity or an error, and otherwise max

hydra: # Firth makes the run folder itself
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
  job:
    name: firth train
    chdir: false
  help:
    template: |
      usage: firth train [GROUP=OPTION ...] [KEY=VALUE ...] [--trust-code]

      Train a model. For example: firth train model=cbow data=text data.path=corpus.txt model.dim=300
      With --trust-code, the model in init_from may name classes that neither Firth nor your config has.

      Groups and their options:

      $APP_CONFIG_GROUPS
      Keys and their values, for the options chosen:

      $CONFIG
      For Hydra's own flags, such as --cfg job and --config-dir, see: firth train --hydra-help
