"""`firth resume`, and the table with which a sweep ends."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from firth.cli.printing import print_table
from firth.cli.summary import print_summary
from firth.runs.folder import RunFolder, locked
from firth.runs.sweep import MARKER, Sweep


def add_command(commands: Any) -> None:
    help = "continue a stopped run or sweep"
    parser = commands.add_parser("resume", help=help, description=help)
    parser.add_argument("folder", metavar="RUN", type=Path, help="the folder of the run or the sweep")
    parser.add_argument("--trust-code", action="store_true", help="import classes from outside Firth")
    parser.set_defaults(run=_resume)


def _resume(options: Namespace) -> None:
    path = options.folder.expanduser()
    if (path / MARKER).exists():
        run_sweep(Sweep(path), options.trust_code)
        return
    folder = RunFolder(path)
    folder.read_marker()
    if folder.result.exists():
        print(f"The run in {path} has already finished.", file=sys.stderr)
    else:
        from firth.runs.run import resume

        resume(folder, options.trust_code)
    print_summary(folder)


def run_sweep(sweep: Sweep, trust_code: bool) -> None:
    with locked(sweep.path):
        sweep.run(trust_code)
    rows = [
        [job.name, score if job.result() else "failed", job.folder.path] for job, score in sweep.ranking()
    ]
    print(file=sys.stderr)
    print_table([["Job", sweep.metric(), "Folder"], *rows])
    if caveat := sweep.caveat():
        print(f"Warning: {caveat}", file=sys.stderr)
    if failed := sum(not job.result() for job in sweep.jobs):
        print(f"{failed} of {len(sweep.jobs)} jobs failed. Their messages are above.", file=sys.stderr)
        sys.exit(1)
