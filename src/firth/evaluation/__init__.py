"""Scores that are computed from arrays. Only `metrics` imports torch."""
