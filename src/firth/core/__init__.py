"""Utilities that every package may use: errors, checks on settings, signals and seeded randomness."""
