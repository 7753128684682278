# After the warm-up, the rate stays at model.lr, and falls linearly to zero at the end.
_target_: firth.training.WSDSchedule
_partial_: true
cooldown: 0.5 # the share of the steps after the warm-up over which it falls
