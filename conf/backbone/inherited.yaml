# The backbone of the model in init_from.
_target_: null
activation: null
norm: null
