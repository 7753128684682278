# Predicts from one token in six up to every token, in several orders. It suits scoring and generating as well as filling.
_target_: firth.transformer.Mixed
