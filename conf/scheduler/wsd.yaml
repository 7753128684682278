# After the warm-up, the learning rate stays at model.lr, and falls linearly to zero at the end.
_target_: firth.training.WSDSchedule
_partial_: true
cooldown: 0.5 # the length of the decay, as a fraction of the steps after the warm-up
