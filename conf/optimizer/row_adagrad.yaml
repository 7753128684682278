# Adagrad with one sum for each row of a table, at model.lr. It is made for word vectors.
_target_: firth.training.RowAdagrad
_partial_: true
initial_accumulator_value: 10.0 # where each row's sum of squared gradients starts
