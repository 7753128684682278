"""From a config to a finished run folder, and from such folders to results."""

from firth.runs.records import read_runs

__all__ = ["read_runs"]
