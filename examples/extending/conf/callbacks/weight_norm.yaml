# Log val/weight_norm.
weight_norm:
  _target_: weight_norm.WeightNorm
