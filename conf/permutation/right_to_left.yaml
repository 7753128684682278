# Predicts every token, from the last to the first.
_target_: firth.transformer.RightToLeft
