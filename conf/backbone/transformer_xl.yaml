# Transformer-XL with two streams. Its shape is set by model.layers, model.dim and model.heads.
_target_: firth.transformer.TransformerXL
activation: gelu # of the feed-forward blocks; or relu, or relu2 for ReLU squared
norm: post # LayerNorm after each block, as in XLNet; or pre, before each block and once at the end
