"""Compare fused word2vec in one process with the same training on several ranks or deterministic threads.

Every run is `firth train` with the default settings. The setups take turns, and each time covers only the
training. With more ranks than cores, the quality and the traffic are still valid, but the speed is not.
"""

import csv
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import firth
from benchmarks.common import parser_for, print_header, print_row, processor, python, spread, words_of

# Deterministic threads do the same computation as ranks, and a small machine has room for 64 of them.
SETUPS = {
    "1 thread": "hardware=cpu hardware.threads=1",
    "2 ranks": "hardware=ddp_cpu hardware.threads=1",
    "2 threads": "hardware=cpu hardware.threads=2",
    "2 deterministic threads": "hardware=cpu hardware.threads=2 deterministic=true",
    "8 ranks": "hardware=ddp_cpu hardware.devices=8 hardware.threads=1",
    "8 deterministic threads": "hardware=cpu hardware.threads=8 deterministic=true",
    "64 deterministic threads": "hardware=cpu hardware.threads=64 deterministic=true",
}
PEERS = {"2 ranks": "1 thread", "2 threads": "1 thread", "2 deterministic threads": "2 threads"}


class Result(NamedTuple):
    words_per_second: float
    analogies: float
    merges: float  # the number of merges in a step
    bytes_per_merge: float


def run(words: Path, setup: str, seed: int, epochs: int, model: str) -> Result:
    """Train with one of the `SETUPS`, and return its speed, its analogy score and its traffic."""
    folder = words.with_name(f"{setup} {seed}")
    settings = f"{SETUPS[setup]} seed={seed} trainer.max_epochs={epochs} data=text data.val_fraction=0"
    unscored = f"model={model} tokenizer=whitespace model.similarity=[] model.analogies=[]"
    python(
        "-m",
        "firth",
        "train",
        f"data.path={words}",
        f"run_dir={folder}",
        *settings.split(),
        *unscored.split(),
    )
    vectors = firth.load(folder)
    assert isinstance(vectors, firth.WordVectors)
    with (folder / "metrics.csv").open() as file:
        *_, last = csv.DictReader(file)
    return Result(
        json.loads((folder / "result.json").read_text())["tokens_per_second"],
        vectors.evaluate(analogies="google", top_words=30_000)["analogies"]["google"]["3cosadd"],
        *(float(last.get(f"train/{name}", 0)) for name in ("merges", "bytes_per_merge")),
    )


def main(arguments: list[str] | None = None) -> None:
    parser = parser_for(__doc__, seeds=3, epochs=3)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS)[:5])
    parser.add_argument("--model", choices=["skipgram", "cbow"], default="skipgram")
    options = parser.parse_args(arguments)

    results: dict[str, list[Result]] = {setup: [] for setup in options.setups}
    with words_of(options.corpus) as words:
        for seed in range(options.seeds):
            for setup, own in results.items():
                own.append(run(words, setup, seed, options.epochs, options.model))
                print(setup, own[-1], file=sys.stderr)

    print(f"{processor()}.\n")
    print_header("Setup", "k words/s", "Speed", "Analogies %", "Merges in a step", "MB in a merge")
    for setup, own in results.items():
        mean = Result(*map(statistics.mean, zip(*own, strict=True)))
        pairs = zip(own, results.get(PEERS.get(setup, ""), []), strict=False)
        ratios = [ours.words_per_second / peer.words_per_second for ours, peer in pairs]
        print_row(
            setup,
            f"{mean.words_per_second / 1e3:,.0f}",
            f"{spread(ratios)} of {PEERS[setup]}" if ratios else "",
            f"{100 * mean.analogies:.1f}",
            *([f"{mean.merges:.0f}", f"{mean.bytes_per_merge / 1e6:.1f}"] if mean.merges else ["", ""]),
        )


if __name__ == "__main__":
    main()
