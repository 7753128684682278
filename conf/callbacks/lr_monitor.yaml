# Log the learning rate of each group of parameters. The keys are those of Lightning's LearningRateMonitor.
lr_monitor:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
  logging_interval: step
