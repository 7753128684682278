"""Build and run an experiment from its config, and read the results back from run folders."""

from firth.runs.report.records import Group, Record, read_runs

__all__ = ["Group", "Record", "read_runs"]
