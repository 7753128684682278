# Finish the run once a metric stops improving. The keys are those of Lightning's EarlyStopping.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/nll
  mode: min # or max, for a metric such as val/accuracy
  patience: 3 # validations without improvement
  min_delta: 0.0
