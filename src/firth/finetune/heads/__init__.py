"""The layers that turn an encoder's vectors into a task's predictions. Their interface is in `base.py`."""
