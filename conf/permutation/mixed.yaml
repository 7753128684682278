# From one token in six up to every token, in several orders: for scoring and generating as well as filling.
_target_: firth.transformer.Mixed
