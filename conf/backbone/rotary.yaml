# Pre-norm with RMSNorm, rotary positions and SwiGLU, as in Llama. With init_from, each null takes that model's value.
_target_: firth.transformer.Rotary
kv_heads: null # key-value heads, which must divide model.heads; by default as many as those
head_dim: null # the width of a head; by default model.dim / model.heads
rope_base: null # the frequencies fall from 1 to about 1 / rope_base; by default 10000
qkv_bias: null # biases on q, k and v; by default true with model.init=local, which needs them
qk_norm: null # an RMSNorm on each head's q and k; by default false
norm_eps: null # by default 1e-6
tie_embeddings: null # the output layer shares the input vectors; by default true
