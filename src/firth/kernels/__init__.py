"""The SIMD types and the threading that the compiled kernels of both model families use."""
