# Transformer-XL with two streams. Its shape is set by model.layers, model.dim and model.heads.
_target_: firth.transformer.TransformerXL
activation: gelu # the activation of the feed-forward blocks: gelu, relu or relu2 (squared ReLU)
norm: post # post puts LayerNorm after each block, as in XLNet; pre puts it before each block and once at the end
