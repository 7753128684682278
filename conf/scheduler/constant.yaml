# After the warm-up, the rate stays at model.lr.
_target_: firth.training.ConstantSchedule
_partial_: true
