# Transformer-XL with a gated feed-forward block.
_target_: gated.Gated
activation: gelu
norm: post
