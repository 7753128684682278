# After the warm-up, the learning rate stays at model.lr.
_target_: firth.training.ConstantSchedule
_partial_: true
