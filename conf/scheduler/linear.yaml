# After the warm-up, the rate falls linearly to zero.
_target_: firth.training.LinearSchedule
_partial_: true
