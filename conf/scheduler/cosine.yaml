# After the warm-up, the learning rate falls to zero along half a cosine.
_target_: firth.training.CosineSchedule
_partial_: true
