"""The networks that turn tokens into vectors. `base.py` has their interface."""
