"""`firth report`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from firth.runs.report import write_report


def add_command(commands: Any) -> None:
    help = "write one HTML page on a run, or comparing several runs or sweeps"
    parser = commands.add_parser("report", help=help, description=help)
    parser.add_argument("folders", metavar="RUN", type=Path, nargs="+", help="the folder of a run or a sweep")
    parser.add_argument("-o", "--out", type=Path, help="by default report.html, in RUN if there is only one")
    parser.set_defaults(run=_report)


def _report(options: Namespace) -> None:
    print(write_report(options.folders, options.out))
