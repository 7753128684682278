# @package _global_
# Optuna's TPE search for the best `rank_by`. A key that is set on the command line is not searched.
search:
  trials: 20
  space: # for each key, a list of values or a range
    model:
      lr: {low: 1.0e-4, high: 0.1, log: true}
      dim: [64, 128, 256]
