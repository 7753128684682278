"""The `firth` command. Each subcommand imports what it needs, so that the quick ones stay quick."""

import argparse
import io
import logging
import os
import re
import sys
from collections.abc import Sequence

from firth import __version__
from firth.cli import queries, resume
from firth.core.errors import FirthError, Stopped


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may not hold a corpus's words
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        if arguments[:1] == ["train"]:  # its arguments are Hydra's
            from firth.cli.train import train

            train(arguments[1:])
        else:
            options = _parser().parse_args(arguments or ["--help"])
            options.run(options)
        sys.stdout.flush()
    except FirthError as error:
        print(f"firth: {error}", file=sys.stderr)
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:  # torch's kinds, without importing it
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|can't allocate memory", str(error)
        ):
            raise
        remedy = (
            "Use a smaller model, vocabulary or batch, or for a Transformer a lower model.micro_batch_size."
        )
        print(f"firth: Out of memory. {remedy}", file=sys.stderr)
        sys.exit(2)
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(stop.status)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`; Python would fail again as it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="firth", description="Train and use text representations.")
    parser.add_argument("--version", action="version", version=f"firth {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train a model; `firth train --help` lists the settings")
    resume.add_command(commands)
    queries.add_commands(commands)
    return parser


def _log_to_stderr() -> None:
    log = logging.getLogger("firth")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False
