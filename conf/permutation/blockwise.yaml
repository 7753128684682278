# Spans of whole words. Blocks come left to right, each in a uniform order.
_target_: firth.transformer.Blockwise
k: ${oc.select:size.k,6} # one token in k is a target
block_size: 16 # tokens
