# The output layer of the model in init_from.
_target_: null
