# Every token, in a uniform order.
_target_: firth.transformer.Full
