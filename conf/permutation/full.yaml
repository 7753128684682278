# Predicts every token, in a uniformly random order.
_target_: firth.transformer.Full
