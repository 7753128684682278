"""Time the preparation of a corpus against gensim and datatrove, and the start of a run on shards of tokens.

    words     tokenising for word vectors, against gensim's `build_vocab` on the same file
    subwords  tokenising with a pretrained tokenizer, against datatrove with as many workers
    copies    the first of these on several copies of the corpus, against one copy
    start     `firth train` up to the end of its first step, on large sparse shards against small ones

Each measurement runs in a new process. Except for `start`, its time excludes starting Python and importing the
library, but it includes loading Numba. Memory is the peak of the anonymous memory of a process and its workers,
which omits mapped files and which only Linux reports.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.common import parser_for, print_header, print_row, processor, record, spread, words_of
from firth.corpus import PretrainedTokenizer

TIMED = "import sys, time; {}; started = time.perf_counter(); {}; print(time.perf_counter() - started)"
_CORPUS = "Corpus(TextFiles(sys.argv[1]), {}, workers=int(sys.argv[2])).store"
WORDS = TIMED.format("from firth.corpus import *", _CORPUS.format("WordTokenizer()"))
SUBWORDS = TIMED.format("from firth.corpus import *", _CORPUS.format("PretrainedTokenizer(sys.argv[3])"))
GENSIM = TIMED.format("from gensim.models import Word2Vec", "Word2Vec().build_vocab(corpus_file=sys.argv[1])")
# datatrove reads JSON Lines, and divides its work by files. It is spared the shuffling that it does by default.
DATATROVE = TIMED.format(
    "from datatrove.executor import LocalPipelineExecutor as E; "
    "from datatrove.pipeline.readers import JsonlReader; "
    "from datatrove.pipeline.tokens import DocumentTokenizer as T; "
    "import tokenizers; _, folder, n, name = sys.argv",
    "E([JsonlReader(f'{folder}/in'), T(f'{folder}/out', name, shuffle_documents=False)], int(n), int(n), "
    "f'{folder}/out/logs', start_method='fork').run()",
)
FIRST_STEP = """
import os, sys, time
started = time.perf_counter()
from firth.cli.main import main
from firth.training.callbacks import Throughput
def stop(*_):
    print(time.perf_counter() - started, flush=True)
    os._exit(0)
Throughput.on_train_batch_end = stop
main(sys.argv[1:])
"""
_TOKENS_IN_A_DOCUMENT, _SHARDS = 1000, 10


def measure(code: str, *arguments: object) -> tuple[float, float]:
    """Run code in a new process, and return the seconds that it prints and its peak memory in MB."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments)], stdout=output, stderr=errors
        )
        peak = 0
        while process.poll() is None:
            peak = max(peak, _kilobytes(process.pid))
            time.sleep(0.2)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read())
        return float(output.read().split()[-1]), peak / 1024


def _kilobytes(pid: int) -> int:
    """Return the anonymous memory of a process and its children, with the pages that they share counted once."""
    with suppress(OSError):
        found = re.search(r"Pss_Anon:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return (int(found[1]) if found else 0) + sum(map(_kilobytes, map(int, children)))
    return 0


def afresh(text: Path, code: str, *arguments: object) -> tuple[float, float]:
    """Measure the preparation of a file with an empty cache."""
    shutil.rmtree(text.with_name("cache"), ignore_errors=True)
    return measure(code, text, *arguments)


def against_peer(work: str, peer: str, target: float, rounds: list[tuple[float, float]]) -> None:
    times = " / ".join(f"{statistics.median(side):.1f}" for side in zip(*rounds, strict=True))
    print_row(work, peer, f"{times} s", f"{record(work, peer, target, [b / a for a, b in rounds])} the speed")


def against_smaller(
    work: str, smaller: str, rounds: list[tuple[tuple[float, float], tuple[float, float]]]
) -> None:
    for at, unit, what in ((0, "s", "time"), (1, "MB", "memory")):
        sides = " / ".join(
            f"{statistics.median(own[at] for own in side):,.1f}" for side in zip(*rounds, strict=True)
        )
        print_row(
            work,
            smaller,
            f"{sides} {unit}",
            f"{spread([a[at] / (b[at] or 1) for a, b in rounds])} the {what}",
        )


def words(text: Path, options: argparse.Namespace) -> None:
    rounds = [
        (afresh(text, WORDS, options.workers)[0], measure(GENSIM, text)[0]) for _ in range(options.repeats)
    ]
    against_peer("Preparing a corpus", "gensim", 4, rounds)


def subwords(text: Path, options: argparse.Namespace) -> None:
    folder, lines, rounds = text.parent, text.read_text().splitlines(), []
    (folder / "in").mkdir()
    for part in range(options.workers):
        rows = (json.dumps({"text": line}) + "\n" for line in lines[part :: options.workers])
        (folder / "in" / f"{part}.jsonl").write_text("".join(rows))
    for _ in range(options.repeats):
        shutil.rmtree(folder / "out", ignore_errors=True)
        ours = afresh(text, SUBWORDS, options.workers, options.tokenizer)[0]
        rounds.append((ours, measure(DATATROVE, folder, options.workers, options.tokenizer)[0]))
    against_peer("Preparing subwords", "datatrove", 1, rounds)


def copies(text: Path, options: argparse.Namespace) -> None:
    with (large := text.with_name("large.txt")).open("wb") as file:
        file.writelines([text.read_bytes()] * options.copies)
    rounds = [
        (afresh(large, WORDS, options.workers), afresh(text, WORDS, options.workers))
        for _ in range(options.repeats)
    ]
    against_smaller(f"Preparing {options.copies} copies", "One copy", rounds)


def start(text: Path, options: argparse.Namespace) -> None:
    def first_step(tokens: int) -> tuple[float, float]:
        shutil.rmtree(folder := text.with_name("shards"), ignore_errors=True)
        folder.mkdir()
        ends = (
            np.arange(1, tokens // _SHARDS // _TOKENS_IN_A_DOCUMENT + 1, dtype="<u8") * _TOKENS_IN_A_DOCUMENT
        )
        for shard in range(_SHARDS):
            ends.tofile(folder / f"{shard}.ds.index")
            with (folder / f"{shard}.ds").open("wb") as file:
                file.truncate(2 * int(ends[-1]))
        data = (
            "data=tokens",
            f"data.path={folder}",
            "tokenizer=pretrained",
            f"tokenizer.name={options.tokenizer}",
        )
        return measure(FIRST_STEP, "train", "model=causal", *data, f"run_dir={folder}/run")

    first_step(small := options.tokens // 1000)  # this keeps Numba's compilation out of the times
    rounds = [(first_step(options.tokens), first_step(small)) for _ in range(options.repeats)]
    against_smaller(f"The first step on {options.tokens:,} tokens", f"{small:,} tokens", rounds)


ROWS = {"words": words, "subwords": subwords, "copies": copies, "start": start}


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3, workers=2, copies=10, tokens=5_000_000_000)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="as in tokenizer.name")
    options = parser.parse_args(arguments)
    with words_of(options.corpus) as text:
        if {"subwords", "start"} & set(options.rows):  # so that no measurement waits for the hub
            (tokenizer := PretrainedTokenizer(options.tokenizer)).fit([])
            tokenizer.save(text.parent)
            options.tokenizer = text.with_name("tokenizer.json")
        afresh(text, WORDS, options.workers)  # this keeps Numba's compilation out of the times
        print(f"{processor()}, {options.workers} workers.\n")
        print_header("Work", "Against", "Measured", "Ratio")
        for name in options.rows:
            ROWS[name](text, options)


if __name__ == "__main__":
    main()
