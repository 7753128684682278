# Adagrad with one accumulator for each row of a table, and the learning rate model.lr. It is meant for word vectors.
_target_: firth.training.RowAdagrad
_partial_: true
initial_accumulator_value: 10.0 # the initial value of each row's sum of squared gradients
