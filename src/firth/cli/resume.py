"""The command `firth resume`, and the function that runs a sweep and prints its ranking."""

import os
import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from firth.cli.printing import print_table
from firth.cli.queries import AddCommand
from firth.cli.summary import print_summary
from firth.config.trust import Trust
from firth.core.errors import Failed, FirthError
from firth.core.signals import stop_with_parent
from firth.runs.claiming import locked
from firth.runs.folder import RunFolder
from firth.runs.inputs import drop_inputs
from firth.runs.launch.launcher import resume_distributed
from firth.runs.launch.placement import Placement, is_rank_zero
from firth.runs.report import write_report
from firth.runs.sweep.folder import MARKER, Sweep
from firth.runs.sweep.jobs import run_jobs


def add_commands(command: AddCommand) -> None:
    add = command("resume", _resume, "continue a stopped run or sweep").add_argument
    add("folder", metavar="RUN", type=Path, help="the folder of the run or the sweep")
    add("changes", metavar="hardware.KEY=VALUE", nargs="*", help="go on with other hardware")
    add("--trust-code", action="store_true", help="import classes from outside Firth")
    add("--trust-class", action="append", help=SUPPRESS)  # a sweep passes its trusted classes to its jobs


def _resume(options: Namespace) -> None:
    stop_with_parent()
    path, changes = options.folder.expanduser(), dict(map(_parse_change, options.changes))
    trust_code = options.trust_code or options.trust_class or False
    if (path / MARKER).exists():
        refuse_sweep_in_a_rank()
        run_sweep(Sweep(path), trust_code, changes)
        return
    folder = RunFolder(path)
    folder.read_marker()
    if folder.result.exists():
        print(f"The run in {path} has already finished.", file=sys.stderr)
        _complete_report(folder)
    elif not resume_distributed(folder, trust_code, changes):
        from firth.runs import run  # imports torch

        run.resume(folder, trust_code, changes)
    if is_rank_zero():
        print_summary(folder)


def _complete_report(folder: RunFolder) -> None:
    """Delete a finished run's inputs and write its report, in case the run was killed before it did so."""
    if not (is_rank_zero() and folder.result.exists() and os.access(folder.path, os.W_OK)):
        return
    drop_inputs(folder.path)
    if not folder.report.exists() or folder.report.stat().st_mtime < folder.result.stat().st_mtime:
        write_report([folder.path])


def _parse_change(argument: str) -> tuple[str, Any]:
    key, equals, value = argument.lstrip("+").partition("=")
    if equals and key.startswith("hardware."):
        with suppress(yaml.YAMLError):
            return key.removeprefix("hardware."), yaml.safe_load(value)
    advice = "Start a new run for that."
    raise FirthError(f"A resume can change only hardware.KEY=VALUE, and not {argument}. {advice}")


def refuse_sweep_in_a_rank() -> None:
    if Placement.current():
        raise FirthError("A sweep starts the ranks of its jobs itself. Run it without torchrun or srun.")


def run_sweep(sweep: Sweep, trust_code: Trust, changes: Mapping[str, Any]) -> None:
    with locked(sweep.path):
        run_jobs(sweep, trust_code, changes)
    for job in sweep.jobs:
        _complete_report(job.folder)
    if all(job.result() for job in sweep.jobs):
        drop_inputs(sweep.path)
    print(file=sys.stderr)
    _print_ranking(sweep, probes=False)
    if sweep.ranking(probes=True):
        print()
        _print_ranking(sweep, probes=True)
    if caveat := sweep.caveat():
        print(f"Warning: {caveat}", file=sys.stderr)
    print(f"The report is in {write_report([sweep.path])}.", file=sys.stderr)
    if failed := sum(not job.result() for job in sweep.jobs):
        where = "above" if sweep.jobs_at_once == 1 else "in their folders"
        raise Failed(f"{failed} of {len(sweep.jobs)} jobs failed. Their messages are {where}.")


def _print_ranking(sweep: Sweep, probes: bool) -> None:
    ranking = sweep.ranking(probes)
    rows = [[job.name, score if job.result() else "failed", job.folder.path] for job, score in ranking]
    print_table([["Job", sweep.metric(probes), "Folder"], *rows])
