# TensorBoard's event files, in the run folder.
tensorboard:
  _target_: firth.tracking.TensorBoard
