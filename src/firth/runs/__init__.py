"""From a config to a finished run folder, and from such folders to results."""

from firth.runs.report.records import Group, Record, read_runs

__all__ = ["Group", "Record", "read_runs"]
