"""Trained models: their folders, other tools' formats, and queries. Word vectors need no torch."""
