# @package _global_
# Train repeatedly on one batch. If train/loss does not fall, the model cannot learn.
trainer:
  overfit_batches: 1
  max_steps: 100
  val_check_interval: 100
