"""Corpora with known structure, and ways to run Firth."""

import csv
import io
import json
import subprocess
import sys
import time
import zipfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from lightning import Callback, Trainer

from firth.cli.main import main
from firth.corpus import Corpus, TextFiles, WordTokenizer

TOPICS = ("fruit", "metal", "river", "planet", "tool")


def write_clusters(path, lines=2000):
    """Each line draws its words from one topic: `fruit3 fruit0 fruit7 ...`."""
    random = np.random.default_rng(0)
    rows = [[f"{topic}{n}" for n in random.integers(10, size=12)] for topic in random.choice(TOPICS, lines)]
    path.write_text("".join(" ".join(row) + "\n" for row in rows))
    return path


def write_labelled(path, rows=200):
    """Three words of a topic, with its name."""
    random = np.random.default_rng(1)
    lines = [
        f"{' '.join(f'{t}{n}' for n in random.integers(10, size=3))},{t}\n"
        for t in random.choice(TOPICS, rows)
    ]
    path.write_text("text,label\n" + "".join(lines))
    return path


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def corpus_of(path, val_fraction=0.05, **tokenizer):
    return Corpus(TextFiles(path), WordTokenizer(**tokenizer), val_fraction)


def plain_trainer(**settings):
    off = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return Trainer(**{"accelerator": "cpu", "devices": 1} | off | settings)


class Freeze(Callback):
    """Freezes the output layer after the first step."""

    def on_train_batch_end(self, trainer, model, *_):
        if trainer.global_step == 1:
            self.frozen = model.approximation.weight.requires_grad_(False).clone()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self

    def json(self):
        return json.loads(self.ok().out)

    def refusal(self):
        """The one message about a user's mistake."""
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        (message,) = [line for line in self.err.splitlines() if line.startswith("firth: ")]
        assert self.err.endswith(message + "\n")
        return message


def firth_command(*arguments, stdin=""):
    """In this process, which saves importing torch again."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    streams = {"argv": ["firth"], "stdin": io.TextIOWrapper(io.BytesIO(stdin.encode()))}
    with redirect_stdout(out), redirect_stderr(err), mock.patch.multiple(sys, **streams):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())


def python_process(*arguments, timeout=600, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def firth_process(*arguments, **options):
    return python_process("-m", "firth", *arguments, **options)


def processes_of(marker):
    """The living processes that inherited FIRTH_TEST=marker, with their environments."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            variables = dict(
                item.partition("=")[::2] for item in path.read_text(errors="replace").split("\0")
            )
            if variables.get("FIRTH_TEST") == str(marker):
                found[int(path.parent.name)] = variables
    return found


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def assert_same_run(*runs):
    """The same bytes in the model, and the same history and result apart from timings."""
    runs = list(map(Path, runs))
    assert len({(run / "model" / "model.safetensors").read_bytes() for run in runs}) == 1
    first, *others = [
        [{k: v for k, v in row.items() if "second" not in k} for row in [*history_of(run), result_of(run)]]
        for run in runs
    ]
    assert others == [first] * len(others)


def result_of(run):
    return json.loads((run / "result.json").read_text())


def history_of(run):
    with (run / "metrics.csv").open(newline="") as file:
        return [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]
