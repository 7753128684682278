"""Kernels for the parts of a Transformer, in float32 on a CPU. `dispatch.py` decides when each one applies.

On a CPU, a pass over a large array costs as much as a hundred multiplications for each element. Each kernel takes
one pass where PyTorch takes several.
"""
