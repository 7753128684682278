# The rate falls as one over a square root.
_target_: inverse_sqrt.InverseSqrt
_partial_: true
