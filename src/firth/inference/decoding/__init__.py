"""Scoring, filling and generating with a trained Transformer."""
