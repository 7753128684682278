# Predicts every token, from the first to the last.
_target_: firth.transformer.LeftToRight
