"""Compare the classifier that needs no pretrained model with `fasttext supervised` and with TF-IDF.

DATA is a folder that has a folder for each data set, with `train.csv` and `test.csv`. Their first column is the
text, and their second is the label. Every system trains on `train.csv` alone, with the same settings for all the
sets. Each peer runs with its defaults, and again with settings that suit a small data set. fastText reads the same
lower-case words as Firth. Its rows are left out if the program `fasttext` is not installed.

Firth's time is that of the whole command, with its imports. The accuracies are means over the seeds.
"""

import csv
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

import firth
from benchmarks.common import parser_for, print_header, print_row, processor, python
from firth.corpus import WordTokenizer

Predict = Callable[[list[str]], list[str]]
FASTTEXT_TUNED = "-epoch 25 -lr 0.5 -wordNgrams 2 -minn 3 -maxn 6"


def columns_of(path: Path) -> tuple[list[str], list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return [row[0] for row in rows], [row[1] for row in rows]


def with_firth(train: Path, out: Path, seed: int, threads: int) -> Predict:
    settings = f"data.path={train}", f"run_dir={out}", f"seed={seed}", f"hardware.threads={threads}"
    python("-m", "firth", "train", "model=classifier", *settings)
    return lambda texts: [prediction.label for prediction in firth.load(out).predict(texts)]


def with_fasttext(settings: str, train: Path, out: Path, seed: int, threads: int) -> Predict:
    def line(text: str) -> str:
        return " ".join(WordTokenizer().split(text)) + "\n"

    def predict(texts: list[str]) -> list[str]:
        command = ["fasttext", "predict", f"{out}.bin", "-"]
        labels = subprocess.check_output(command, input="".join(map(line, texts)), encoding="utf-8")
        return [label.removeprefix("__label__") for label in labels.splitlines()]

    # fastText reads a file in order, so one that is sorted by label must be shuffled.
    lines = [f"__label__{label} {line(text)}" for text, label in zip(*columns_of(train), strict=True)]
    random.Random(seed).shuffle(lines)
    out.write_text("".join(lines), encoding="utf-8")
    options = f"{settings} -seed {seed} -thread {threads} -verbose 0".split()
    subprocess.run(["fasttext", "supervised", "-input", out, "-output", out, *options], check=True)
    return predict


def with_tfidf(tuned: bool, train: Path, out: Path, seed: int, threads: int) -> Predict:
    steps = TfidfVectorizer(), LogisticRegression()
    if tuned:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        steps = make_union(words, characters), LogisticRegression(C=20, max_iter=1000)
    return make_pipeline(*steps).fit(*columns_of(train)).predict


SYSTEMS: dict[str, Callable[[Path, Path, int, int], Predict]] = {
    "Firth": with_firth,
    "fastText": partial(with_fasttext, ""),
    f"fastText, `{FASTTEXT_TUNED}`": partial(with_fasttext, FASTTEXT_TUNED),
    "TF-IDF": partial(with_tfidf, False),
    "TF-IDF of word and character n-grams, C = 20": partial(with_tfidf, True),
}


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, corpus=False, seeds=3, threads=2)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="+", default=["banking77", "sst2"])
    options = parser.parse_args(arguments)
    print(f"{processor()}, {options.threads} threads.\n")
    print_header("Data", "System", "Accuracy %", "Seconds")
    for name in options.sets:
        texts, labels = columns_of(options.data / name / "test.csv")
        for system, train in SYSTEMS.items():
            if system.startswith("fastText") and not shutil.which("fasttext"):
                continue
            scores, times = [], []
            for seed in range(
                1 if system.startswith("TF-IDF") else options.seeds
            ):  # it draws nothing at random
                with tempfile.TemporaryDirectory() as folder:
                    started = time.perf_counter()
                    predict = train(
                        options.data / name / "train.csv", Path(folder, "model"), seed, options.threads
                    )
                    times.append(time.perf_counter() - started)
                    scores.append(100 * statistics.mean(map(str.__eq__, predict(texts), labels)))
            spread = f" ({min(scores):.1f} to {max(scores):.1f})" if len(scores) > 1 else ""
            print_row(
                name, system, f"{statistics.mean(scores):.1f}{spread}", f"{statistics.median(times):.1f}"
            )


if __name__ == "__main__":
    main()
