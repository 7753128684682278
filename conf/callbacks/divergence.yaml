# End a run that has diverged. It is on in every run, unless you set callbacks.divergence=null.
divergence:
  _target_: firth.training.DivergenceCheck
  factor: 2.0 # a loss of this many times chance has diverged, and so has one that is not finite
