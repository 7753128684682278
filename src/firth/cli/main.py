"""The `firth` command. Subcommands import torch and Hydra only if they need them, to keep start-up fast."""

import argparse
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from firth import __version__
from firth.cli import applying, queries, resume, texts
from firth.core.errors import Failed, Stopped, mistake_in
from firth.core.process import abandon_group, set_up_process
from firth.runs.report import write_report
from firth.tracking.dashboard import publish

_OTHERWISE = {  # each command's advice for a table that lacks a column
    "eval": "choose them with --column, --pair-column and --label-column",
    "predict": "choose them with --column and --pair-column, by name or number, or pipe in an example on each line",
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    set_up_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may not hold a corpus's words
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        _run(arguments)
    except Stopped as stop:
        if str(stop):  # only rank 0 has a message
            print(stop, file=sys.stderr)
        sys.exit(stop.status)
    except Failed as failure:
        print(f"firth: {failure}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`
        _discard_stdout()
        sys.exit(141)
    except Exception as error:
        abandon_group(2 if (mistake := mistake_in(error)) else 1)
        if not mistake:
            raise
        if isinstance(error, OSError):
            _discard_stdout()
        if arguments[:1] in (["eval"], ["predict"], ["embed"], ["score"]):
            mistake = _with_options(mistake, arguments[0])
        print(f"firth: {mistake}", file=sys.stderr)
        sys.exit(2)


def _with_options(mistake: str, command: str) -> str:
    """Reword an error from a data reader, so that it names the command's options instead of config keys."""

    def unlabelled(found: re.Match[str]) -> str:
        labels = (label.strip('"') for label in found[1].split(","))
        return f"with {shlex.join(f'--unlabelled={label}' for label in labels)}."

    mistake = mistake.replace("set data.encoding to", "set --encoding to")
    mistake = re.sub(r"with 'data\.unlabelled=\[(.*?)\]'\..*", unlabelled, mistake)
    mistake = re.sub(r"quoting=(True|False)", lambda found: f"--quoting {found[1].lower()}", mistake)
    mistake = re.sub(r"Set data\.format=text to.*", "Name it .csv to read one column.", mistake)
    mistake = re.sub(r"data\.(\w*column)(?= to| and)", lambda found: queries.flag_of(found[1]), mistake)
    if command not in _OTHERWISE:
        return re.sub(r"Set data\.column\.", "Choose one with --column.", mistake)
    advice = f"Give a table with the columns of the training data, or {_OTHERWISE[command]}"
    return re.sub(r"Set data\.\w*column\..*", f"{advice}.", mistake)


def _run(arguments: list[str]) -> None:
    try:
        if arguments[:1] == ["train"]:  # its arguments are Hydra's
            from firth.cli.train import train

            train(arguments[1:])
        elif arguments[:1] == ["prepare"]:
            from firth.cli.prepare import prepare

            prepare(arguments[1:])
        else:
            options = _parser().parse_args(arguments or ["--help"])
            options.run(options)
    finally:
        sys.stdout.flush()


def _discard_stdout() -> None:
    """Point standard output at the null device, so that Python's flush at exit does not fail again."""
    with suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="firth", description="Train and use text representations.")
    parser.add_argument("--version", action="version", version=f"firth {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train a model; `firth train --help` lists the settings")
    commands.add_parser("prepare", help="tokenise the corpus of a run ahead of training")

    def command(name: str, run: Callable[[argparse.Namespace], None], help: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=help, description=help)
        subparser.set_defaults(run=run)
        return subparser

    for module in (resume, queries, applying, texts):
        module.add_commands(command)

    help = "write one HTML page on a run, or comparing several runs or sweeps"
    add = command("report", _report, help).add_argument
    add("folders", metavar="RUN", type=Path, nargs="+", help="the folder of a run or a sweep")
    add("-o", "--out", type=Path, help="by default report.html, in RUN if there is only one")

    add = command("dashboard", _dashboard, "add a view for Firth's runs to a W&B project").add_argument
    add("--project", default="firth", help="as in logger.project (firth)")
    add("--entity", help="a W&B user or team; by default your own")
    return parser


def _report(options: argparse.Namespace) -> None:
    print(write_report(options.folders, options.out))


def _dashboard(options: argparse.Namespace) -> None:
    print(publish(options.entity, options.project))
