# After the warm-up, the learning rate falls linearly to zero.
_target_: firth.training.LinearSchedule
_partial_: true
