"""The fused engine on CUDA. `engine.py` imports Triton only when a run starts."""
