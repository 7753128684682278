"""Arrays in, scores out. Only `metrics` imports torch."""
