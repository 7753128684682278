"""The Numba and Triton kernels, and the check that guards them.

The models do not import this package. `swapping.py` replaces some of their methods with kernels, and
`word2vec/engines.py` offers faster ways to train word vectors. Both first check with `guard.py` that the plain
definition has not changed since the kernel was written.
"""
