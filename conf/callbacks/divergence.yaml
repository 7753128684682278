# End a run that has diverged. It is on in every run, unless you set callbacks.divergence=null.
divergence:
  _target_: firth.training.DivergenceCheck
  factor: 2.0 # stop if the loss is this many times the loss of random guessing, or is not finite
