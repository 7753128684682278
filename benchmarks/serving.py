"""Measure what it costs to use a classifier on word vectors: its first prediction, and a large table.

The classifier is trained with the defaults on `--data`, a labelled table. Each measurement is a new process, and
memory is its peak. The tables repeat the training texts, each with a number that makes it distinct.
"""

import csv
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import firth
from benchmarks.common import (
    compile_firth,
    measured,
    parser_for,
    print_header,
    print_row,
    processor,
    python,
    seconds,
    spread,
)
from firth.finetune import Eras

PREDICT = "import sys, firth; firth.load(sys.argv[1]).predict([sys.argv[2]])"


def write_table(path: Path, texts: list[str], rows: int) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        numbered = ((f"{number:07}", f"{text} {number}") for number, text in enumerate(cycle(texts)))
        csv.writer(file).writerows([("id", "text"), *islice(numbered, rows)])
    return path


def first_prediction(run: Path, texts: list[str], repeats: int) -> None:
    table = write_table(run / "1.csv", texts, 1)
    commands = {
        "`import numpy`": ("-c", "import numpy"),
        "`firth.load(MODEL).predict`": ("-c", PREDICT, run, texts[0]),
        "`firth predict` on a file of one row": ("-m", "firth", "predict", run, table),
    }
    rounds = [[seconds(partial(python, *command)) for command in commands.values()] for _ in range(repeats)]
    print_header("A new process", "Seconds", "To `import numpy`", "Peak MB")
    for at, (name, command) in enumerate(commands.items()):
        took, ratios = statistics.median(own[at] for own in rounds), [own[at] / own[0] for own in rounds]
        print_row(name, f"{took:.2f}", spread(ratios), f"{measured(sys.executable, *command)[1]:.0f}")


def large_table(run: Path, texts: list[str], rows: int) -> None:
    print_header("Rows of `firth predict --out`", "Seconds", "Peak MB", "To the first")
    peaks: list[float] = []
    for count in (rows // 10, rows):
        table, out = write_table(run / "in.csv", texts, count), run / f"{count}.csv"
        command = sys.executable, "-m", "firth", "predict", run, table, "--out", out
        started = time.perf_counter()
        peaks.append(measured(*command)[1])
        took = time.perf_counter() - started
        print_row(f"{count:,}", f"{took:.1f}", f"{peaks[-1]:.0f}", f"{peaks[-1] / peaks[0]:.2f}x")


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False, repeats=11, rows=300_000)
    parser.add_argument("--data", type=Path, help="by default the task eras")
    options = parser.parse_args(arguments)
    compile_firth()
    print(f"{processor()}.\n")
    with tempfile.TemporaryDirectory() as folder:
        run, data = Path(folder, "run"), f"data.path={options.data}" if options.data else "data=eras"
        python("-m", "firth", "train", "model=classifier", data, f"run_dir={run}")
        rows = (
            firth.load(run).read(options.data) if options.data else [own.texts for own in Eras().store.train]
        )
        first_prediction(run, texts := [row[0] for row in rows], options.repeats)
        print()
        large_table(run, texts, options.rows)


if __name__ == "__main__":
    main()
