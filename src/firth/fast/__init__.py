"""Every Numba and Triton kernel, and the check that guards them.

The models do not import this package. `swapping.py` puts kernels in the place of some of their methods, and
`word2vec/engines.py` offers faster ways to train word vectors. Both first ask `guard.py` whether the definition is
still the one that the kernel was written for.
"""
