"""Pretrained models from Hugging Face, and exports to its formats."""
