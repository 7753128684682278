"""The `firth` command. Each subcommand imports what it needs, so that the quick ones stay quick."""

import argparse
import io
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from firth import __version__
from firth.cli import dashboard, queries, report, resume, texts
from firth.core.errors import Failed, Stopped, mistake_in
from firth.core.process import abandon_group, set_up_process

_OTHERWISE = {  # for a table that lacks a column
    "eval": "choose them with --column, --pair-column and --label-column",
    "predict": "an example on each line of standard input",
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
        _give_up_output()
        sys.exit(141)
    except Exception as error:
        abandon_group(2 if (mistake := mistake_in(error)) else 1)
        if not mistake:
            raise
        if isinstance(error, OSError):
            _give_up_output()
        if arguments[:1] in (["eval"], ["predict"]):
            mistake = _with_options(mistake, arguments[0])
        print(f"firth: {mistake}", file=sys.stderr)
        sys.exit(2)


def _with_options(mistake: str, command: str) -> str:
    """Return a reader's message with the command's options in the place of the settings of a run."""

    def unlabelled(found: re.Match[str]) -> str:
        labels = (label.strip('"') for label in found[1].split(","))
        return f"with {shlex.join(f'--unlabelled={label}' for label in labels)}."

    mistake = mistake.replace("set data.encoding to", "set --encoding to")
    mistake = re.sub(r"with 'data\.unlabelled=\[(.*?)\]'\..*", unlabelled, mistake)
    mistake = re.sub(r"quoting=(True|False)", lambda found: f"--quoting {found[1].lower()}", mistake)
    mistake = re.sub(r"Set data\.format=text to.*", "Name it .csv to read one column.", mistake)
    mistake = re.sub(
        r"data\.(\w*column)(?= to| and)", lambda found: f"--{found[1].replace('_', '-')}", mistake
    )
    advice = f"Give a table with the columns of the training data, or {_OTHERWISE[command]}"
    return re.sub(r"Set data\.\w*column\..*", f"{advice}.", mistake)


def _run(arguments: list[str]) -> None:
    try:
        if arguments[:1] == ["train"]:  # its arguments are Hydra's
            from firth.cli.train import train

            train(arguments[1:])
        else:
            options = _parser().parse_args(arguments or ["--help"])
            options.run(options)
    finally:
        sys.stdout.flush()


def _give_up_output() -> None:
    """Python would fail again as it flushes at exit."""
    with suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="firth", description="Train and use text representations.")
    parser.add_argument("--version", action="version", version=f"firth {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train a model; `firth train --help` lists the settings")
    resume.add_command(commands)
    queries.add_commands(commands)
    texts.add_commands(commands)
    report.add_command(commands)
    dashboard.add_command(commands)
    return parser
