# Predicts spans of whole words. Blocks go from left to right, and the order within a block is random.
_target_: firth.transformer.Blockwise
k: ${oc.select:size.k,6} # one token in k is a target
block_size: 16 # tokens
