"""Sweeps: their folder, their jobs, and the search for good settings."""
