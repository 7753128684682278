"""Time the whole job of turning a text file into a vector file, with Firth and with gensim.

Each system runs in new processes, so the times include its imports. Both train skip-gram with their default
settings, and neither scores the vectors. Firth starts with an empty corpus cache, and it also writes its
checkpoint and its model folder. The times exclude Numba's compilation, which happens once for each installation.
"""

import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import firth
from benchmarks.common import parser_for, print_header, print_row, processor, python, seconds, words_of
from benchmarks.word2vec import Result, Variant, compared, scored

GENSIM = """
import sys
from gensim.models import Word2Vec
words, out, epochs, threads, seed = *sys.argv[1:3], *map(int, sys.argv[3:])
model = Word2Vec(corpus_file=words, sg=1, epochs=epochs, workers=threads, seed=seed)
model.wv.save_word2vec_format(out, binary=True)
"""


def with_firth(words: Path, out: Path, epochs: int, threads: int, seed: int, *more: str) -> None:
    """Run `firth train` with any further overrides in `more`, and then `firth export`."""
    settings = f"trainer.max_epochs={epochs} hardware.threads={threads} seed={seed} hardware=cpu data=text"
    unscored = "data.val_fraction=0 model.similarity=[] model.analogies=[]"
    run = out.with_suffix(".run")
    python(
        "-m",
        "firth",
        "train",
        f"data.path={words}",
        f"run_dir={run}",
        *settings.split(),
        *unscored.split(),
        *more,
    )
    python("-m", "firth", "export", run, out)


def main(arguments: list[str] | None = None) -> None:
    options = parser_for(__doc__, seeds=3, epochs=5, threads=2).parse_args(arguments)
    systems: tuple[Callable[..., None], ...] = with_firth, partial(python, "-c", GENSIM)
    results: tuple[list[Result], list[Result]] = [], []
    with words_of(options.corpus) as words:
        with words.open("rb") as file:
            total = options.epochs * sum(len(line.split()) for line in file)
        with_firth(words, words.with_name("first.bin"), 1, options.threads, 0, "trainer.max_steps=1")
        for seed in range(options.seeds):
            shutil.rmtree(words.with_name("cache"))
            for number, (system, own) in enumerate(zip(systems, results, strict=True)):
                out = words.with_name(f"{seed}-{number}.bin")
                took = seconds(partial(system, words, out, options.epochs, options.threads, seed))
                own.append(scored(total / took, firth.load(out)))

    ours, theirs = (total / statistics.median(result.words_per_second for result in own) for own in results)
    print(f"{processor()}, {options.threads} threads. Firth takes {ours:.0f} s, and gensim {theirs:.0f} s.\n")
    print_header("Work", "Peer", "k words/s", "Speed-up", "Analogies %", "WS-353")
    print_row(*compared(Variant("The whole command, from text to vectors", 6), "gensim", *results))


if __name__ == "__main__":
    main()
