"""The layers that turn an encoder's vectors into the answers of a task. `base.py` has their interface."""
