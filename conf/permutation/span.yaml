# Spans of 1 to 5 whole words, in a uniform order.
_target_: firth.transformer.Span
k: 6 # one token in k is a target
