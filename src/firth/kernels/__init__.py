"""What both model families use for speed on a CPU: SIMD types, threading, and a quicker linear layer."""
