"""The tokenizers. `base.py` has their interface."""
