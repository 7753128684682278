# Predicts the last tokens of a uniformly random order.
_target_: firth.transformer.Uniform
k: ${oc.select:size.k,6} # one token in k is a target
