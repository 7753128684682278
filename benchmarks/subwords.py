"""Compare Firth's skip-gram with subwords against the program `fasttext`, which must be installed.

Both run in new processes, with the same tokens, threads and settings: 100 dimensions, n-grams of 3 to 6
characters in two million buckets, a learning rate of 0.05 and subsampling at 1e-3. Each system reports its own
training speed. Memory is the peak of the whole process. Analogies use the 30,000 most frequent words.
"""

import argparse
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import firth
from benchmarks.common import measured, parser_for, print_header, print_row, processor, record, words_of
from firth.io.formats import read_json


class Result(NamedTuple):
    words_per_second: float
    megabytes: float
    analogies: float
    semantic: float
    syntactic: float
    wordsim: float


def scored(speed: float, megabytes: float, model: Path) -> Result:
    """Score a stored model on the analogies, overall and by kind, and on WS-353."""
    vectors = firth.load(model)
    google = vectors.evaluate(analogies="google", top_words=30_000)["analogies"]["google"]
    kinds = [
        [
            row
            for name, row in google["sections"].items()
            if name.startswith("gram") == syntactic and row["covered"]
        ]
        for syntactic in (False, True)
    ]
    parts = [
        statistics.fmean([row["3cosadd"] for row in rows], [row["covered"] for row in rows]) for rows in kinds
    ]
    wordsim = vectors.evaluate(similarity="wordsim353")["similarity"]["wordsim353"]["spearman"]
    return Result(speed, megabytes, google["3cosadd"], parts[0], parts[1], wordsim)


def run_firth(words: Path, seed: int, options: argparse.Namespace) -> Result:
    """Train and score a model with Firth."""
    run = words.with_name(f"firth-{seed}")
    settings = (
        f"trainer.max_epochs={options.epochs} hardware=cpu hardware.threads={options.threads} seed={seed}"
    )
    settings += " model.subwords=true model.lr=0.05 tokenizer=whitespace data=text data.val_fraction=0"
    settings += " model.similarity=[] model.analogies=[]"
    files = f"data.path={words}", f"run_dir={run}"
    _, megabytes = measured(sys.executable, "-m", "firth", "train", *files, *settings.split())
    return scored(read_json(run / "result.json")["tokens_per_second"], megabytes, run)


def run_fasttext(words: Path, seed: int, options: argparse.Namespace) -> Result:
    """Train and score a model with `fasttext`, whose speed counts the end of a line as a word."""
    settings = f"-lr 0.05 -t 0.001 -epoch {options.epochs} -thread {options.threads} -seed {seed}"
    out = words.with_name("fasttext")
    reports, megabytes = measured("fasttext", "skipgram", "-input", words, "-output", out, *settings.split())
    speed = options.threads * int(re.findall(rb"words/sec/thread: *(\d+)", reports)[-1])
    return scored(speed, megabytes, out.with_suffix(".bin"))


def main(arguments: list[str] | None = None) -> None:
    options = parser_for(__doc__, seeds=3, epochs=3, threads=2).parse_args(arguments)
    if not shutil.which("fasttext"):
        print("The program fasttext is not installed, so subwords are not measured.")
        return
    with words_of(options.corpus) as words:
        rounds = [
            [run(words, seed, options) for run in (run_firth, run_fasttext)] for seed in range(options.seeds)
        ]
    ratios = [ours.words_per_second / theirs.words_per_second for ours, theirs in rounds]
    speed_up = record("Skip-gram with subwords", "fastText", 15, ratios)
    print(f"{processor()}, {options.threads} threads. Firth is {speed_up} as fast.\n")
    print_header("System", "k words/s", "MB", "Analogies %", "Semantic", "Syntactic", "WS-353")
    for name, results in zip(("Firth", "fastText"), zip(*rounds, strict=True), strict=True):
        speed, megabytes, *shares, wordsim = map(statistics.mean, zip(*results, strict=True))
        percents = (f"{100 * share:.1f}" for share in shares)
        print_row(name, f"{speed / 1e3:,.0f}", f"{megabytes:,.0f}", *percents, f"{wordsim:.3f}")


if __name__ == "__main__":
    main()
