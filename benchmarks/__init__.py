"""Benchmarks of Firth's speed and quality. `python -m benchmarks.NAME --help` describes each one."""
