# @package _global_
# Go through every stage of a run, with hardly any training.
trainer:
  max_steps: 4
  val_check_interval: 4
  limit_val_batches: 1
  limit_test_batches: 1
